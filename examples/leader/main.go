// Leader elects one of three replicas, and fails over twice: when the leader is
// cut off from the nodes, and when its successor shuts down.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

const ttl = 3 * time.Second // about the longest time without a leader after a crash

// campaign runs lead whenever this replica is the leader, until ctx ends.
// lead must return as soon as its context ends.
func campaign(ctx context.Context, mu *redlock.Mutex, lead func(context.Context) error) {
	for {
		err := mu.Do(ctx, lead)
		if errors.Is(err, redlock.ErrLost) {
			fmt.Println("  the lock could not be kept")
		} else if err != nil && ctx.Err() == nil {
			log.Printf("  campaign failed, and will be retried: %v", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(ttl):
		}
	}
}

type replica struct {
	name     string
	clients  []*redis.Client
	shutDown context.CancelFunc
}

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	nodes, err := redlocktest.Start(5)
	if err != nil {
		return err
	}
	defer nodes.Close()
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()

	var leaders atomic.Int64
	elected := make(chan replica)
	for _, name := range []string{"a", "b", "c"} {
		ctx, shutDown := context.WithCancel(ctx)
		r := replica{name, nodes.Clients(), shutDown}
		locks, err := redlock.New(r.clients, redlock.WithTTL(ttl), redlock.WithNodeTimeout(time.Second))
		if err != nil {
			return err
		}
		wg.Go(func() {
			defer locks.Close()
			campaign(ctx, locks.NewMutex("leader", redlock.WithOwner(name)), func(ctx context.Context) error {
				if leaders.Add(1) > 1 {
					log.Fatal("two leaders at once")
				}
				defer leaders.Add(-1)
				fmt.Println(name, "leads")
				select {
				case elected <- r:
					<-ctx.Done() // the leader's work goes here
				case <-ctx.Done():
				}
				fmt.Println(name, "steps down")
				return nil
			})
		})
	}

	for _, befall := range []func(replica){cutOff, shutDown, shutDown} {
		select {
		case r := <-elected:
			befall(r)
		case <-ctx.Done():
			return errors.New("nobody took over")
		}
	}
	cancel()
	wg.Wait()
	fmt.Println("three leaders in turn, never two at once")
	return nil
}

func cutOff(r replica) {
	fmt.Println(r.name, "is cut off, so the others must wait for its lock to expire")
	for _, c := range r.clients {
		_ = c.Close()
	}
}

func shutDown(r replica) {
	fmt.Println(r.name, "shuts down, which frees the lock at once")
	r.shutDown()
}
