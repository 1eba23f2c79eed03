package simtest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

// The lines want to poll twice as often as the link allows.
func TestWaitersDoNotJamANarrowLink(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process().Delay(2 * ms)
		ctx, cancel := context.WithCancel(f.Ctx)
		defer cancel()
		for i := range 400 {
			f.Set(name(i), "other")
			f.Async(ctx, p.NewMutex(name(i)).Lock)
		}
		time.Sleep(100 * ms)
		p.Wires.Limit(150_000)
		time.Sleep(2 * time.Second) // the window has grown on the wide link, and must shrink again
		const calls = 8
		var took time.Duration
		for i := range calls {
			time.Sleep(300 * ms)
			r := rig.Timed(f.Ctx, p.NewMutex(name(-1-i)).TryLock)
			require.NoError(t, r.Err)
			require.Less(t, r.Took, nodeTimeout)
			took += r.Took
		}
		require.Less(t, took/calls, nodeTimeout*2/5, "the calls have waited behind the polls")
	})
}

// A long delay stands in for the stretched one of thousands of lines.
func TestAllLinesHearThatAnOutageIsOver(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		const outage = 3 * time.Second
		p := f.Process().Reach(0)
		time.AfterFunc(outage, func() { p.Reach() })
		rig.Together(20, func(i int) {
			m := p.NewMutex(name(i), redlock.WithRetryDelay(8*time.Second, 8*time.Second))
			if i == 0 {
				m = p.NewMutex(name(i))
			}
			r := rig.Timed(f.Ctx, m.Lock)
			assert.NoError(t, r.Err)
			assert.Less(t, r.Took, outage+time.Second)
		})
	})
}

// There are more lines than the window admits.
func TestManyLinesGiveUpAfterTenSecondsOfOutage(t *testing.T) {
	rig.SimulateEach(t, 1, outages, func(t *testing.T, f *rig.Fleet, fail func(*rig.Fleet, ...int)) {
		p := f.Process()
		fail(f)
		rig.Together(300, func(i int) {
			r := rig.Timed(f.Ctx, p.NewMutex(name(i)).Lock)
			assert.ErrorIs(t, r.Err, redlock.ErrNoQuorum)
			assert.LessOrEqual(t, r.Took, 10*time.Second+nodeTimeout)
		})
	})
}
