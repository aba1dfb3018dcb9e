//go:build linux && cgo

package verbs

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/testenv"
)

const realHeaders = `
#include <infiniband/verbs.h>
#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>
`

// runC compiles a program and returns the lines that it prints.
func runC(t *testing.T, includes, body string) ([]string, error) {
	program := filepath.Join(t.TempDir(), "check")
	cc := exec.Command("gcc", "-I.", "-o", program, "-xc", "-")
	cc.Stdin = strings.NewReader("#include <stdio.h>\n" + includes + "\nint main(void) {\n" + body + "\nreturn 0; }")
	if out, err := cc.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, out)
	}
	out, err := exec.Command(program).Output()
	return strings.Split(strings.TrimSpace(string(out)), "\n"), err
}

func needRealHeaders(t *testing.T) {
	if _, err := runC(t, realHeaders, ""); err != nil {
		testenv.Missing(t, "needs gcc, libibverbs-dev and librdmacm-dev: %v", err)
	}
}

var (
	constantLine = regexp.MustCompile(`^([A-Z0-9_]+) = .*,$`)
	openingLine  = regexp.MustCompile(`^(struct|union)( \w+)? \{$`)
	closingLine  = regexp.MustCompile(`^\} ?(\w*);$`)
	functionName = regexp.MustCompile(`\(\*(\w+)\)\(`)
	memberName   = regexp.MustCompile(`(\w+)(?:\[\d+\])?[,;]`)
)

// declarations returns a C expression for each fact that abi.h states.
func declarations(header string) (facts []string) {
	var (
		name    string
		members [][]string // for each structure that is open, the outermost first
		partial bool
	)
	for line := range strings.Lines(header) {
		line = strings.TrimSpace(line)
		last := len(members) - 1
		switch closing := closingLine.FindStringSubmatch(line); {
		case constantLine.MatchString(line):
			facts = append(facts, strings.Fields(line)[0])
		case openingLine.MatchString(line):
			if last < 0 {
				name, partial = strings.TrimSuffix(line, " {"), false
			}
			members = append(members, nil)
		case last < 0:
		case line == "/* ... */":
			partial = true
		case closing != nil && last > 0:
			for _, member := range members[last] {
				members[last-1] = append(members[last-1], strings.TrimPrefix(closing[1]+"."+member, "."))
			}
			members = members[:last]
		case closing != nil:
			for _, member := range members[0] {
				if !strings.HasPrefix(member, "unused_") {
					facts = append(facts, "offsetof("+name+", "+member+")", "sizeof((("+name+" *)0)->"+member+")")
				}
			}
			if !partial {
				facts = append(facts, "sizeof("+name+")", "_Alignof("+name+")")
			}
			members = nil
		case functionName.MatchString(line):
			members[last] = append(members[last], functionName.FindStringSubmatch(line)[1])
		default:
			for _, match := range memberName.FindAllStringSubmatch(line, -1) {
				members[last] = append(members[last], match[1])
			}
		}
	}
	return facts
}

func printing(expressions []string) string {
	var body strings.Builder
	for _, e := range expressions {
		fmt.Fprintf(&body, "printf(\"%%s = %%ld\\n\", %q, (long)(%s));\n", e, e)
	}
	return body.String()
}

func TestABI(t *testing.T) {
	needRealHeaders(t)
	t.Run("structures and constants", func(t *testing.T) {
		header, err := os.ReadFile("abi.h")
		require.NoError(t, err)
		facts := declarations(string(header))
		require.Subset(t, facts, []string{
			"RDMA_PS_TCP", "sizeof(struct ibv_wc)", "offsetof(struct ibv_wc, imm_data)",
			"offsetof(struct ibv_context_ops, poll_cq)", "offsetof(struct ibv_send_wr, wr.atomic.swap)",
		})
		theirs, err := runC(t, realHeaders, printing(facts))
		require.NoError(t, err)
		ours, err := runC(t, `#include "abi.h"`, printing(facts))
		require.NoError(t, err)
		assert.Equal(t, theirs, ours)
	})

	t.Run("what lies before a context", func(t *testing.T) {
		distances := func(includes, name string) []string {
			var body string
			for _, member := range []string{"query_device_ex", "sz"} {
				body += fmt.Sprintf(`printf("%%zu\n", offsetof(%[1]s, context) - offsetof(%[1]s, %[2]s));`, name, member)
			}
			return must(runC(t, includes, body))
		}
		assert.Equal(t, distances(realHeaders, "struct verbs_context"), distances(`#include "library.h"`, "struct verbs_context_end"))
	})

	t.Run("prototypes", func(t *testing.T) {
		_, err := runC(t, realHeaders+`
			#include "functions.h"
			#define PORT_ATTR struct _compat_ibv_port_attr
			#define SAME(name, type) _Static_assert(__builtin_types_compatible_p(__typeof__(&name), type), #name);
			#define STATUS(name, parameters, arguments) SAME(name, int (*) parameters)
			#define OBJECT(type, name, parameters, arguments) SAME(name, type (*) parameters)
			#define VOID(name, parameters, arguments) SAME(name, void (*) parameters)
			#define ACK STATUS
		`, "VERBS_FUNCTIONS OPTIONAL_FUNCTIONS CM_FUNCTIONS")
		require.NoError(t, err)
	})

	t.Run("values that pass through from package device", func(t *testing.T) {
		values := map[string]int{
			"IBV_ACCESS_LOCAL_WRITE":      int(device.AccessLocalWrite),
			"IBV_ACCESS_REMOTE_WRITE":     int(device.AccessRemoteWrite),
			"IBV_ACCESS_REMOTE_READ":      int(device.AccessRemoteRead),
			"IBV_ACCESS_REMOTE_ATOMIC":    int(device.AccessRemoteAtomic),
			"IBV_ACCESS_MW_BIND":          int(device.AccessBindWindow),
			"IBV_ACCESS_ON_DEMAND":        int(device.AccessOnDemand),
			"IBV_ACCESS_RELAXED_ORDERING": int(device.AccessRelaxedOrdering),
			"IBV_WR_RDMA_WRITE":           int(device.OpWrite),
			"IBV_WR_RDMA_WRITE_WITH_IMM":  int(device.OpWriteImm),
			"IBV_WR_SEND":                 int(device.OpSend),
			"IBV_WR_RDMA_READ":            int(device.OpRead),
			"IBV_WR_ATOMIC_CMP_AND_SWP":   int(device.OpCompareSwap),
			"IBV_WR_ATOMIC_FETCH_AND_ADD": int(device.OpFetchAdd),
			"IBV_WR_LOCAL_INV":            int(device.OpLocalInvalidate),
			"IBV_WR_SEND_WITH_INV":        int(device.OpSendInvalidate),
			"IBV_SEND_FENCE":              int(device.SendFence),
			"IBV_SEND_SIGNALED":           int(device.SendSignaled),
			"IBV_SEND_SOLICITED":          int(device.SendSolicited),
			"IBV_SEND_INLINE":             int(device.SendInline),
			"IBV_MW_TYPE_1":               int(device.WindowType1),
			"IBV_MW_TYPE_2":               int(device.WindowType2),
		}
		for status := range 256 {
			if name := device.Status(status).String(); strings.HasPrefix(name, "IBV_") {
				values[name] = status
			}
		}
		var names, want []string
		for name, value := range values {
			names, want = append(names, name), append(want, fmt.Sprint(name, " = ", value))
		}
		got, err := runC(t, realHeaders, printing(names))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	})
}

// The data path reads and writes these of package device's types in place.
func TestTypesSharedWithC(t *testing.T) {
	testenv.Tool(t, "gcc")
	var facts, want []string
	add := func(fact string, value uintptr) {
		facts, want = append(facts, fact), append(want, fmt.Sprint(fact, " = ", value))
	}
	members := map[string]string{"RemoteAddr": "remote_addr", "CompareAdd": "compare_add", "NumSGE": "num_sge"}
	for name, shared := range map[string]reflect.Type{
		"struct send_request": reflect.TypeFor[device.SendWR](),
		"struct recv_request": reflect.TypeFor[device.RecvWR](),
		"struct ibv_sge":      reflect.TypeFor[device.SGE](),
		"struct completion":   reflect.TypeFor[device.Completion](),
	} {
		add("sizeof("+name+")", shared.Size())
		for field := range shared.Fields() {
			member := cmp.Or(members[field.Name], strings.ToLower(field.Name))
			add("offsetof("+name+", "+member+")", field.Offset)
			add("sizeof((("+name+" *)0)->"+member+")", field.Type.Size())
		}
	}
	add("EMPTY_KEY", uintptr(device.EmptyKey))
	add("RECV_INVALIDATE", uintptr(device.RecvInvalidate))
	got, err := runC(t, `#include "work.h"`, printing(facts))
	require.NoError(t, err)
	assert.Equal(t, want, got)
}
