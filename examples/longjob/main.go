// Longjob holds a lock for longer than its TTL: first with Extend by hand, then with Do.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

const (
	ttl      = 2 * time.Second
	steps    = 5
	stepTime = 500 * time.Millisecond
)

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	nodes, err := redlocktest.Start(5)
	if err != nil {
		return err
	}
	defer nodes.Close()
	locks, err := redlock.New(nodes.Clients(), redlock.WithTTL(ttl), redlock.WithNodeTimeout(time.Second))
	if err != nil {
		return err
	}
	defer locks.Close()

	mu, rival := locks.NewMutex("export"), locks.NewMutex("export")
	step := func(ctx context.Context, n int) error {
		select {
		case <-time.After(stepTime):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if err := rival.TryLock(ctx); !errors.Is(err, redlock.ErrTaken) {
			return errors.Join(errors.New("the rival was not refused"), err)
		}
		fmt.Printf("  step %d done, and a rival is still refused\n", n)
		return nil
	}

	fmt.Printf("a job of %v under a TTL of %v, with Extend:\n", steps*stepTime, ttl)
	if err := withExtend(ctx, mu, step); err != nil {
		return err
	}
	fmt.Println("the same job, with Do:")
	if err := withDo(ctx, mu, step); err != nil {
		return err
	}
	fmt.Println("both jobs kept the lock to the end")
	return nil
}

// withExtend renews the lock between steps, so a job that gets stuck loses it within one TTL.
func withExtend(ctx context.Context, mu *redlock.Mutex, step func(context.Context, int) error) (err error) {
	if err := mu.Lock(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, mu.Unlock(ctx)) }()

	for n := 1; n <= steps; n++ {
		if err := mu.Extend(ctx); err != nil {
			return err
		}
		valid, cancel := context.WithDeadline(ctx, mu.Until()) // no step may outlast the lock
		err := step(valid, n)
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}

// withDo has the lock renewed in the background. If that fails, the job's context ends.
func withDo(ctx context.Context, mu *redlock.Mutex, step func(context.Context, int) error) error {
	return mu.Do(ctx, func(ctx context.Context) error {
		for n := 1; n <= steps; n++ {
			if err := step(ctx, n); err != nil {
				return err
			}
		}
		return nil
	})
}
