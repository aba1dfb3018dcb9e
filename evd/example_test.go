package evd_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

func ExampleEVD_WaitBatch() {
	adapter, err := ia.Open("soft:127.0.0.1", ia.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer adapter.Close()
	events, _ := evd.New(adapter, evd.Config{})

	go func() {
		for cookie := range dat.Cookie(3) {
			_ = events.PostSoftware(cookie)
		}
	}()
	batch := make([]dat.Event, 16)
	n, _ := events.WaitBatch(context.Background(), batch, 3)
	fmt.Println(n, batch[n-1].Number, batch[n-1].Cookie)

	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	_, err = events.Wait(ctx)
	fmt.Println(errors.Is(err, dat.ErrTimeoutExpired))
	// Output:
	// 3 DAT_SOFTWARE_EVENT 2
	// true
}

// A CNO puts EVDs in a select, beside other channels.
func ExampleCNO_Ready() {
	adapter, err := ia.Open("soft:127.0.0.1", ia.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer adapter.Close()
	cno, _ := evd.NewCNO(adapter, evd.CNOConfig{})
	events, _ := evd.New(adapter, evd.Config{CNO: cno})
	_ = events.PostSoftware(42)

	select {
	case <-cno.Ready():
		if ready, err := cno.Triggered(); err == nil {
			event, _ := ready.Dequeue()
			fmt.Println(event.Cookie)
		}
	case <-time.After(time.Minute):
		fmt.Println("nothing came")
	}
	// Output: 42
}
