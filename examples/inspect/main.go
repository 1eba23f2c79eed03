// Inspect prints the health of the nodes, and the state of the locks that its
// arguments name. Give each name with its key prefix, if it has one.
//
//	REDLOCK_NODES=host1:6379,host2:6379,rediss://:password@host3:6380 inspect order:1 order:2
//
// With no REDLOCK_NODES it looks at in-memory nodes, on which it holds the lock "demo".
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

func main() {
	log.SetFlags(0)
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, names []string) error {
	clients, err := parseNodes(os.Getenv("REDLOCK_NODES"))
	if err != nil {
		return err
	}
	inMemory := clients == nil
	if inMemory {
		nodes, err := redlocktest.Start(5)
		if err != nil {
			return err
		}
		defer nodes.Close()
		clients = nodes.Clients()
	}
	// Check judges the nodes by these options, so use those of your service.
	locks, err := redlock.New(clients, redlock.WithNodeTimeout(2*time.Second))
	if err != nil {
		return err
	}
	defer locks.Close()

	if inMemory {
		fmt.Print("REDLOCK_NODES is not set: using 5 in-memory nodes\n\n")
		if err := locks.NewMutex("demo", redlock.WithOwner("worker-1")).Lock(ctx); err != nil {
			return err
		}
		if len(names) == 0 {
			names = []string{"demo"}
		}
	}

	// Both calls return what they could learn, also with an error.
	report, failures := locks.Check(ctx)
	fmt.Println(report)
	for _, name := range names {
		status, err := locks.Inspect(ctx, name)
		if len(status.Nodes) > 0 {
			fmt.Printf("\n%v\n", status)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}
