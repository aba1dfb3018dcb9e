package dat_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
)

// Every error carries a DAT return code.
func ExampleReturn() {
	_, err := ia.Open("no-such-adapter", ia.Config{})
	code, _ := errors.AsType[dat.Return](err)
	fmt.Println(code, errors.Is(err, dat.ErrProviderNotFound))
	// Output: DAT_PROVIDER_NOT_FOUND true
}

// A Remote travels to the peer as bytes, in private data or in a message.
func ExampleParseRemote() {
	advertised := dat.Remote{Addr: 0x1000, Length: 4096, Key: 7}.Encode()

	remote, err := dat.ParseRemote(advertised)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", remote.Slice(1024, 512))
	// Output: {Addr:5120 Length:512 Key:7}
}
