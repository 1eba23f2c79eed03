// Observe sends the lock's events to log/slog and to counters.
package main

import (
	"context"
	"errors"
	"expvar"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

var (
	logger = slog.New(slog.NewTextHandler(os.Stdout, nil))
	counts = expvar.NewMap("redlock_events")
)

// observe is called from many goroutines, and must be quick.
func observe(e redlock.Event) {
	level := slog.LevelInfo
	if e.Err != nil && !errors.Is(e.Err, redlock.ErrTaken) { // contention is no fault
		level = slog.LevelWarn
	}
	logger.Log(context.Background(), level, "redlock", "event", e)
	counts.Add(string(e.Kind), 1) // by kind, since there is no bound on names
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
	locks, err := redlock.New(nodes.Clients(), redlock.WithObserver(observe), redlock.WithNodeTimeout(2*time.Second))
	if err != nil {
		return err
	}
	defer locks.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()

	mu := locks.NewMutex("report")
	err = mu.Do(ctx, func(ctx context.Context) error {
		_ = locks.NewMutex("report").TryLock(ctx) // refused, as the counters must show
		nodes.Node(0).Stop()
		if err := extendUntil(ctx, mu, redlock.EventNodeDown); err != nil {
			return err
		}
		nodes.Node(0).Restart()
		return extendUntil(ctx, mu, redlock.EventNodeUp)
	})
	if err != nil {
		return err
	}

	fmt.Println("counters:", counts)
	for _, kind := range []redlock.EventKind{
		redlock.EventAcquired, redlock.EventNotAcquired, redlock.EventExtended, redlock.EventReleased,
	} {
		if !seen(kind) {
			return fmt.Errorf("no %s event", kind)
		}
	}
	return nil
}

// extendUntil keeps the nodes in use, since they are watched only through calls.
func extendUntil(ctx context.Context, mu *redlock.Mutex, kind redlock.EventKind) error {
	for !seen(kind) {
		if err := mu.Extend(ctx); err != nil {
			return fmt.Errorf("waiting for a %s event: %w", kind, err)
		}
		time.Sleep(200 * time.Millisecond)
	}
	return nil
}

func seen(kind redlock.EventKind) bool { return counts.Get(string(kind)) != nil }
