package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

// newProcess returns the Redlock of one pretended process.
func newProcess(t *testing.T, nodes *redlocktest.Nodes) *redlock.Redlock {
	t.Helper()
	// A generous node timeout keeps the tests steady on a busy machine.
	locks, err := redlock.New(nodes.Clients(), redlock.WithTTL(3*time.Second), redlock.WithNodeTimeout(2*time.Second))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

func mustNotRun(context.Context) error { return errors.New("rebuilt without the lock") }

func TestSecondProcessIsTurnedAway(t *testing.T) {
	nodes := redlocktest.New(t, 5)
	a, b := newProcess(t, nodes), newProcess(t, nodes)

	err := reindex(t.Context(), a, func(ctx context.Context) error { return reindex(ctx, b, mustNotRun) })
	if !errors.Is(err, errBusy) {
		t.Fatalf("got %v, want errBusy", err)
	}
}

func TestOutageIsNotTakenForBusy(t *testing.T) {
	nodes := redlocktest.New(t, 5)
	for i := range 3 {
		nodes.Node(i).Stop()
	}

	err := reindex(t.Context(), newProcess(t, nodes), mustNotRun)
	if !errors.Is(err, redlock.ErrNoQuorum) {
		t.Fatalf("got %v, want ErrNoQuorum", err)
	}
}

func TestRebuildStopsWhenTheLockIsLost(t *testing.T) {
	nodes := redlocktest.New(t, 5)

	err := reindex(t.Context(), newProcess(t, nodes), func(ctx context.Context) error {
		for i := range 5 {
			nodes.Node(i).Restart() // it comes back empty
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Minute):
			t.Error("the rebuild was not told to stop")
		}
		return nil
	})
	if !errors.Is(err, redlock.ErrLost) {
		t.Fatalf("got %v, want ErrLost", err)
	}
}
