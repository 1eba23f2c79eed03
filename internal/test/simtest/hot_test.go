package simtest

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

// heat has eight callers of p take one lock over and over until stop is called, and counts the holds.
func heat(t *testing.T, p *rig.Process, hold time.Duration, opts ...redlock.MutexOption) (holds *atomic.Int32, stop func()) {
	holds = new(atomic.Int32)
	ctx, cancel := context.WithCancel(p.Fleet.Ctx)
	var inside rig.Section
	done := p.Fleet.Async(ctx, func(ctx context.Context) error {
		rig.Together(8, func(int) {
			for m := p.NewMutex("k", opts...); m.Lock(ctx) == nil; {
				inside.Occupy(t, hold)
				holds.Add(1)
				assert.NoError(t, m.Unlock(ctx))
			}
		})
		return nil
	})
	return holds, func() { cancel(); <-done }
}

func TestAHotLockStillGoesToAnotherProcess(t *testing.T) {
	for _, hold := range []time.Duration{0, 2 * time.Second} {
		rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
			rival := f.Process(rig.NoPolling).Delay(50 * ms).NewMutex("k")
			_, stop := heat(t, f.Process(rig.NoPolling).Delay(10*ms), hold)
			defer stop()
			for range 3 {
				time.Sleep(3*hold + 1200*ms)
				// It waits for the eight that came before it, and may lose one wake-up.
				rig.Only(t, rival.Lock(f.Within(9*hold+600*ms)))
				rig.Only(t, rival.Unlock(f.Ctx))
			}
		})
	}
}

func TestAHotLockLeavesGapsForClientsThatOnlyPoll(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		_, stop := heat(t, f.Process().Delay(20*ms), 0)
		defer stop()
		free := 0
		for range 300 {
			time.Sleep(7 * ms)
			if f.Values("k")[0] == "" {
				free++
			}
		}
		require.Greater(t, free, 24) // about one poll in nine
	})
}

func TestAHotLockKeepsItsMinimumHold(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		holds, stop := heat(t, f.Process().Delay(10*ms), 0, redlock.WithMinHold(300*ms))
		defer stop()
		time.Sleep(time.Second)
		require.InDelta(t, 3.5, holds.Load(), 0.5)
	})
}
