package postcost

import (
	"context"
	_ "embed" // for the loop
	"errors"
	"os"

	"github.com/udapl/udapl/cmd/internal/libdapl"
	"github.com/udapl/udapl/internal/device/verbs/instant"
)

//go:embed testdata/datloop.c
var datLoop []byte

// AddProvider builds the provider for C programs and a loop that uses it, which needs
// DAT's headers.
func (p *Programs) AddProvider(ctx context.Context) error {
	if err := instant.Compile(ctx, datLoop, "-ldat2", "-o", p.path("datloop")); err != nil {
		return err
	}
	library, err := libdapl.Build(ctx, p.folder)
	if err != nil {
		return err
	}
	conf, err := os.OpenFile(p.path("dat.conf"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = conf.WriteString(libdapl.Entry("provider", library, instant.Addr+" 0"))
	return errors.Join(err, conf.Close())
}

// ProviderRound returns what a post and its completion cost through the provider. C
// cannot count Go's allocations, so the collector is off and the process's growth
// stands for them. The least allocation is eight bytes.
func (p *Programs) ProviderRound(ctx context.Context) (nanoseconds, bytes float64, err error) {
	return p.run(ctx, "datloop", 1, "GOGC=off")
}
