//go:build guest && linux && cgo

package verbs

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/udapl/udapl/internal/device"
	"github.com/udapl/udapl/internal/testenv"
)

func TestRNRTimerIsApplied(t *testing.T) {
	r := newRig(t, roceLink.addr)
	// failAfter times a message that finds no receive.
	failAfter := func(timer, retries uint8) time.Duration {
		param := terms("", 1, 1)
		param.RNRTimer, param.RNRRetries = timer, retries
		a, p := r.newEnd(nil), r.newEnd(nil)
		a.id = r.resolve(r.listen())
		require.NoError(t, a.id.Connect(a.QP, param))
		p.id = r.await(device.ConnectRequest).ID
		r.later(p.id.Destroy)
		require.NoError(t, p.id.Accept(p.QP, param))
		r.await(device.Established)
		r.await(device.Established)
		start := time.Now()
		require.Equal(t, device.StatusRNRRetryExceeded, r.do(a, device.SendWR{Opcode: device.OpSend}, nil))
		return time.Since(start)
	}
	assert.Greater(t, failAfter(0, 1), device.MaxRNRDelay/2)
	assert.Less(t, failAfter(12, 6), 5*device.MaxRNRDelay, "the kernel's own timer would take six times that")
}

func TestTakenPortIsNamed(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		r := newRig(t, l.addr)
		port := r.listen().Port()
		err := r.newID().Listen(port, 1)
		require.ErrorIs(t, err, syscall.EADDRINUSE)
		assert.ErrorContains(t, err, fmt.Sprint("port ", port))
	})
}

// With two heaps, every second thread shares the first thread's, as some do in any large process.
func TestNewDevicesHideNoOtherOnAnyThread(t *testing.T) {
	if rerunInChild(t, "MALLOC_ARENA_MAX=2") {
		return
	}
	for round := range 6 {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			runtime.LockOSThread() // The thread ends with the round.
			addLink(t, "rxe")
			for _, l := range []link{roceLink, iwarpLink} {
				_, err := Probe(l.addr)
				require.NoError(t, err)
			}
			list := must(listDevices())
			defer list.free()
			for _, dev := range list.devices {
				assert.InDelta(t, uint64(handleOf(list.devices[0])), uint64(handleOf(dev)), 1<<30)
			}
		})
	}
}

func TestRenamedDeviceOpens(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		addr := addLink(t, l.driver)
		shell(t, "rdma dev set spare0 name renamed0")
		defer shell(t, "rdma dev set renamed0 name spare0")
		r := newRig(t, addr)
		assert.Equal(t, "renamed0", r.Attr().Name)
		r.pair()
		assert.Contains(t, must(Ports()), Port{"renamed0", 1, r.Attr().Transport, "spare", addr, nil})
	})
}

func TestLackOfDescriptorsIsNamed(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		if rerunInChild(t) {
			return
		}
		var limit syscall.Rlimit
		require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
		inUse := openFiles() - 1
		for spare := range 32 {
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: uint64(inUse + spare), Max: limit.Max}))
			dev, err := Open(Config{Addr: l.addr})
			if err == nil {
				require.NoError(t, dev.Close())
				return
			}
			require.ErrorIs(t, err, syscall.EMFILE, "with %d to spare", spare)
		}
		require.Fail(t, "a refusal outlasted its cause")
	})
}

// spreadOverThreads leaves the process with several idle threads.
func spreadOverThreads() {
	var locked, done sync.WaitGroup
	locked.Add(8)
	for range 8 {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}

// onOtherThread runs f on a thread that is not the caller's.
func onOtherThread(f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var other sync.WaitGroup
	other.Go(f)
	other.Wait()
}

func TestChangeOfUser(t *testing.T) {
	shell(t, "chmod a+rw /dev/infiniband/*") // as rdma-core's udev rules do
	onBothLinks(t, func(t *testing.T, l link) {
		if rerunInChild(t) {
			return
		}
		early := must(Open(Config{Addr: l.addr}))
		spreadOverThreads()
		require.NoError(t, syscall.Setuid(65534))
		_, err := early.CreateID()
		require.ErrorIs(t, err, syscall.EACCES)
		require.ErrorContains(t, err, "open the adapter after the change")

		r := newRig(t, l.addr)
		a, _ := r.pair()
		write := []device.SendWR{{Opcode: device.OpWrite, Flags: device.SendSignaled}}
		for range 8 {
			onOtherThread(func() { _, err = a.PostSend(write, nil) })
			require.NoError(t, err)
			require.Equal(t, device.StatusSuccess, r.complete(a.cq).Status)
		}
	})
}

func TestMappingsThatCannotBeWritten(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		r := newRig(t, l.addr)
		file := must(os.Open(os.Args[0]))
		defer file.Close()
		pages := must(unix.Mmap(int(file.Fd()), 0, 4096, unix.PROT_READ, unix.MAP_SHARED))
		r.later(func() error { return unix.Munmap(pages) })

		_, err := r.pd.Register(pages, device.AccessLocalWrite)
		require.ErrorIs(t, err, syscall.EFAULT)
		region := must(r.pd.Register(pages, device.AccessRemoteRead|device.AccessBindWindow))
		r.later(region.Deregister)
		a, p := r.pair()
		r.succeed(a, device.SendWR{Opcode: device.OpRead, RemoteAddr: region.Addr(), RKey: region.RKey()}, r.sge(0, 4))
		assert.Equal(t, "\x7fELF", string(r.buf[:4]))
		if r.Attr().MaxWindow > 0 {
			w := must(r.pd.AllocWindow(device.WindowType1))
			r.later(w.Dealloc)
			_, err = p.PostBind(device.BindWR{Window: w, MR: region, Addr: region.Addr(), Length: 4})
			require.ErrorIs(t, err, syscall.EACCES)
		}

		closed := must(unix.Mmap(-1, 0, 4096, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
		r.later(func() error { return unix.Munmap(closed) })
		_, err = r.pd.Register(closed, device.AccessBindWindow)
		require.ErrorIs(t, err, syscall.EFAULT)
	})
}

func TestAttributesNameTheDriver(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		r := newRig(t, l.addr)
		attr := r.Attr()
		assert.Equal(t, l.driver, attr.Driver)
		assert.Regexp(t, `^\d+\.\d+$`, attr.Library)
		assert.Contains(t, attr.Habits, "close-cm-context")
		assert.Regexp(t, `^\d+\.\d+\.\d+$`, attr.Firmware)
		assert.False(t, attr.HasNUMANode)
		for _, option := range []device.Access{device.AccessOnDemand, device.AccessRelaxedOrdering} {
			_, err := r.pd.Register(r.buf, option)
			require.ErrorIs(t, err, errors.ErrUnsupported)
		}
	})
}

func TestCompletionVectorReachesTheKernel(t *testing.T) {
	onBothLinks(t, func(t *testing.T, l link) {
		r := newRig(t, l.addr)
		vectors := r.Attr().Vectors
		last := must(r.CreateCQ(device.CQConfig{Vector: vectors - 1}))
		r.later(last.Destroy)
		r.later(must(r.pd.CreateQP(qpConfig(last, 1))).Destroy)
		_, err := r.CreateCQ(device.CQConfig{Vector: vectors})
		require.ErrorIs(t, err, syscall.EINVAL)

		// The kernel shows a CQ's vector nowhere, but refuses one that the device lacks.
		r.Device.(*adapter).attr.Vectors++
		beyond := must(r.CreateCQ(device.CQConfig{Vector: vectors}))
		r.later(beyond.Destroy)
		_, err = r.pd.CreateQP(qpConfig(beyond, 1))
		require.ErrorContains(t, err, "ibv_create_cq")
	})
}

// With fail_over_mac=active the CM tells each ID. Otherwise only the port's GIDs change.
func TestBondFailsOver(t *testing.T) {
	if !testenv.Full() {
		t.Skip("it is slow, and test/guest/drivers runs it")
	}
	for _, macPolicy := range []string{"active", "none"} {
		t.Run(macPolicy, func(t *testing.T) {
			t.Cleanup(func() {
				shell(t, "for n in 0 1; do rdma link delete leg$n; ip link delete leg$n; done; ip link delete bonded")
			})
			shell(t, `ip link add bonded type bond mode active-backup fail_over_mac `+macPolicy+`
				for n in 0 1; do
					ip link add leg$n type dummy; ip link set leg$n master bonded; rdma link add leg$n type rxe netdev leg$n
				done
				ip link set bonded up; ip addr add 203.0.113.1/24 dev bonded`)
			addr := netip.MustParseAddr("203.0.113.1")
			awaitUsable(t, addr)
			r := newRig(t, addr)
			require.Equal(t, "leg0", r.Attr().Name)
			r.listen()

			shell(t, "ip link set bonded type bond active_slave leg1")
			require.ErrorContains(t, r.await(device.AddrChange).Err, "open it again")
			r.close()
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				port, _ := Probe(addr)
				assert.Equal(t, "leg1", port.Device)
			}, patience, 10*time.Millisecond)
			r = newRig(t, addr)
			a, _ := r.pair()
			r.succeed(a, device.SendWR{Opcode: device.OpRead}, nil)
		})
	}
}
