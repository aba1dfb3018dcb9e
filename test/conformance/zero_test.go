package conformance

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/test/internal/rig"
)

// Every exported method of a handle that no constructor made gives an error if it can,
// and never panics: with blank arguments, and with good ones, which get further.
func TestZeroHandlesActAsClosedOnes(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		o := newObjects(t, h)
		connected, _ := h.Pair()
		blank := []any{rig.Context(t)}
		good := []any{
			rig.Context(t), o.Zone, o.region.All(), o.events, o.cno, connected.EP, o.request, h.Addr, rig.Deaf, 1,
			dat.LocalAccess, []dat.Segment{o.region.All()},
		}
		if o.rmr != nil {
			good = append(good, o.rmr)
		}
		for _, kind := range []reflect.Type{
			reflect.TypeFor[ia.IA](), reflect.TypeFor[ia.PZ](), reflect.TypeFor[ia.LMR](), reflect.TypeFor[ia.RMR](),
			reflect.TypeFor[ia.ServicePoint](), reflect.TypeFor[evd.EVD](), reflect.TypeFor[evd.CNO](),
			reflect.TypeFor[ep.EP](), reflect.TypeFor[ep.SRQ](),
		} {
			for method := range reflect.PointerTo(kind).Methods() {
				name := kind.String() + "." + method.Name
				if canFail, err := callOnZero(t, name, method, blank); canFail {
					require.Error(t, err, name)
				}
				if canFail, err := callOnZero(t, name, method, good); canFail {
					assert.ErrorIs(t, err, dat.ErrInvalidHandle, name)
				}
			}
		}
		assert.Equal(t, dat.StateDisconnected, new(ep.EP).State())
	})
}

// callOnZero calls method on a zero handle. Each argument is the first of the choices that
// fits, or else zero, or a slice of one. It returns the error of a method that has one.
func callOnZero(t *testing.T, name string, method reflect.Method, choices []any) (canFail bool, err error) {
	arguments := []reflect.Value{reflect.New(method.Type.In(0).Elem())}
	for i := 1; i < method.Type.NumIn(); i++ {
		arguments = append(arguments, choose(method.Type.In(i), choices))
	}
	call := method.Func.Call
	if method.Type.IsVariadic() {
		call = method.Func.CallSlice
	}
	var results []reflect.Value
	require.NotPanics(t, func() { results = call(arguments) }, name)
	if len(results) == 0 || results[len(results)-1].Type() != reflect.TypeFor[error]() {
		return false, nil
	}
	err, _ = results[len(results)-1].Interface().(error)
	return true, err
}

func choose(kind reflect.Type, choices []any) reflect.Value {
	for _, choice := range choices {
		if reflect.TypeOf(choice).AssignableTo(kind) {
			return reflect.ValueOf(choice)
		}
	}
	if kind.Kind() == reflect.Slice {
		return reflect.MakeSlice(kind, 1, 1)
	}
	return reflect.Zero(kind)
}
