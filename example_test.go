package redlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

// start returns a Redlock on five in-memory nodes.
func start(opts ...redlock.Option) (locks *redlock.Redlock, stop func()) {
	nodes, err := redlocktest.Start(5)
	must(err)
	locks, err = redlock.New(nodes.Clients(), append(opts, redlock.WithNodeTimeout(5*time.Second))...)
	must(err)
	return locks, func() {
		must(locks.Close())
		nodes.Close()
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ship(ctx context.Context, order int) error {
	fmt.Println("shipping order", order)
	return ctx.Err()
}

func shipOnce(ctx context.Context, addrs []string) error {
	var clients []*redis.Client
	for _, addr := range addrs { // five independent Redis masters
		clients = append(clients, redis.NewClient(&redis.Options{Addr: addr}))
	}
	locks, err := redlock.New(clients) // one for the whole process
	if err != nil {
		return err
	}
	defer locks.Close()

	return locks.NewMutex("order:42").Do(ctx, func(ctx context.Context) error {
		return ship(ctx, 42) // the lock is renewed meanwhile; ctx ends if it is lost
	})
}

func Example() {
	nodes, err := redlocktest.Start(5)
	must(err)
	defer nodes.Close()
	var addrs []string
	for i := range 5 {
		addrs = append(addrs, nodes.Node(i).Addr())
	}
	must(shipOnce(context.Background(), addrs))
	// Output: shipping order 42
}

func shipInSteps(ctx context.Context, locks *redlock.Redlock) (err error) {
	m := locks.NewMutex("order:42", redlock.WithTTL(30*time.Second))
	if err := m.Lock(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Unlock(ctx)) }() // ErrLost: the work overran

	if err := m.Extend(ctx); err != nil { // before each long step
		return err
	}
	step, cancel := context.WithDeadline(ctx, m.Until()) // the lock is safe until then
	defer cancel()
	return ship(step, 42)
}

func ExampleMutex_Lock() {
	locks, stop := start()
	defer stop()
	must(shipInSteps(context.Background(), locks))
	// Output: shipping order 42
}

func ExampleMutex_TryLock() {
	locks, stop := start()
	defer stop()
	for range 2 {
		switch err := locks.NewMutex("report").TryLock(context.Background()); {
		case err == nil:
			fmt.Println("got it")
		case errors.Is(err, redlock.ErrTaken):
			fmt.Println("somebody else has it")
		default:
			fmt.Println("cannot tell:", err)
		}
	}
	// Output:
	// got it
	// somebody else has it
}

func ExampleMutex_KeepAlive() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()

	m := locks.NewMutex("leader")
	must(m.Lock(ctx))
	leading := m.KeepAlive(ctx)
	fmt.Println("while locked:", context.Cause(leading))
	must(m.Unlock(ctx))
	fmt.Println("after Unlock:", context.Cause(leading))
	// Output:
	// while locked: <nil>
	// after Unlock: context canceled
}

func ExampleMutex_Fence() {
	locks, stop := start()
	defer stop()

	var highest int64 // the resource keeps this with its data
	m := locks.NewMutex("account:7")
	for range 2 {
		must(m.Do(context.Background(), func(ctx context.Context) error {
			fence, err := m.Fence(ctx)
			if err != nil {
				return err
			}
			fmt.Println("write accepted:", fence >= highest)
			highest = max(highest, fence)
			return nil
		}))
	}
	// Output:
	// write accepted: true
	// write accepted: true
}

func ExampleRedlock_Inspect() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()

	must(locks.NewMutex("report", redlock.WithOwner("worker-3")).Lock(ctx))
	status, err := locks.Inspect(ctx, "report")
	must(err)
	fmt.Println(status.Held, status.Owner)
	// Output: true worker-3
}

func ExampleWithObserver() {
	locks, stop := start(redlock.WithObserver(func(e redlock.Event) { fmt.Println(e.Kind, e.Name) }))
	defer stop()
	must(locks.NewMutex("order:42").Do(context.Background(), func(ctx context.Context) error { return ship(ctx, 42) }))
	// Output:
	// acquired order:42
	// shipping order 42
	// released order:42
}

func ExampleError() {
	locks, stop := start()
	defer stop()
	ctx := context.Background()

	must(locks.NewMutex("report").Lock(ctx))
	var detail *redlock.Error
	if err := locks.NewMutex("report").TryLock(ctx); errors.As(err, &detail) {
		fmt.Printf("%s %s: %v, on %d nodes\n", detail.Op, detail.Name, detail.Err, len(detail.Nodes))
	}
	// Output: lock report: lock is taken, on 5 nodes
}
