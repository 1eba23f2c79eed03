package redlocktest_test

import (
	"context"
	"fmt"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

// In a test, redlocktest.New(t, 5) replaces Start, its error and Close.
func ExampleStart() {
	nodes, err := redlocktest.Start(5)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer nodes.Close()
	locks, err := redlock.New(nodes.Clients())
	if err != nil {
		fmt.Println(err)
		return
	}
	defer locks.Close()

	nodes.Node(0).Stop()
	nodes.Node(1).Freeze()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	err = locks.NewMutex("job").Do(ctx, func(context.Context) error {
		fmt.Println("three of five nodes are enough")
		return nil
	})
	fmt.Println("error:", err)
	// Output:
	// three of five nodes are enough
	// error: <nil>
}
