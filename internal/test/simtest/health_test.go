package simtest

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

func TestCloseEndsEachOutageThatWasReported(t *testing.T) {
	rig.SimulateEach(t, 5, outages, func(t *testing.T, f *rig.Fleet, fail func(*rig.Fleet, ...int)) {
		p := f.Process()
		fail(f, 1, 3)
		m := p.Lock("job")
		time.Sleep(2 * time.Second)
		require.Len(t, p.Events(redlock.EventNodeDown), 2)

		require.NoError(t, p.Close())
		want := []redlock.Event{
			{Kind: redlock.EventNodeUp, Addr: f.Addrs()[1], Err: redlock.ErrClosed},
			{Kind: redlock.EventNodeUp, Addr: f.Addrs()[3], Err: redlock.ErrClosed},
		}
		require.ElementsMatch(t, want, p.Events(redlock.EventNodeUp))

		f.Restart(1)
		f.Kill(0)
		_ = m.Unlock(f.Ctx) // meets one node that is back, and one that is newly dead
		time.Sleep(ttl)
		require.Len(t, p.Events(redlock.EventNodeDown, redlock.EventNodeUp), 4)
	})
}

func TestAnObserverMayCloseWhenANodeGoesDown(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		var p *rig.Process
		p = f.Process(redlock.WithObserver(func(e redlock.Event) {
			if e.Kind == redlock.EventNodeDown {
				assert.NoError(t, p.Close())
			}
		}))
		f.Kill(0)
		p.Lock("job")
		time.Sleep(ttl)
		events := p.Events(redlock.EventNodeDown, redlock.EventNodeUp)
		require.Len(t, events, 2)
		require.Equal(t, redlock.EventNodeUp, events[1].Kind)
	})
}

func TestAReleaseThatANodeHasRefusedGoesBeforeTheNextSet(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		m := p.Lock("job")
		p.Wires.Refuse("READONLY You can't write against a read only replica.")
		rig.Only(t, m.Unlock(f.Ctx), redlock.ErrNoQuorum)
		time.Sleep(ttl / 2) // by now it is repeated only about once a second
		p.Wires.Intercept(nil)
		rig.Timed(f.Ctx, m.TryLock).Is(t, 0)
	})
}

func TestAReleaseThatANodeRefusesIsRepeatedRarelyAndForOneTTL(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		m := p.Lock("job", redlock.WithTTL(time.Minute))
		var sent atomic.Int32
		p.Wires.Intercept(func(cmds []redis.Cmder) error {
			sent.Add(1)
			cmds[0].SetErr(rig.ReplyError("NOREPLICAS Not enough good replicas to write."))
			return cmds[0].Err()
		})
		rig.Only(t, m.Unlock(f.Ctx), redlock.ErrNoQuorum)
		time.Sleep(time.Minute + time.Second)
		require.InDelta(t, 50, sent.Swap(0), 20)
		time.Sleep(time.Minute)
		require.Zero(t, sent.Load())
	})
}

func TestSeveralNamesReportARenewalThatTheStrictGuardCannotJudge(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		p, rival := f.Process(redlock.WithRestartGuard(ttl)), f.Process().Lock("b")
		p.Wires.Intercept(func(cmds []redis.Cmder) error {
			renews := slices.ContainsFunc(cmds, func(c redis.Cmder) bool { return c.Name() != "set" && slices.Contains(c.Args(), "a") })
			if last := cmds[len(cmds)-1]; last.Name() == "info" && renews {
				last.Args()[0] = "echo" // a reply that has no uptime, and is no error
			}
			return nil
		})
		result := f.Async(f.Within(ttl), p.NewMultiMutex([]string{"a", "b"}).Lock)
		time.Sleep(ttl / 10) // so long that the first name must be renewed at the end
		require.NoError(t, rival.Unlock(f.Ctx))
		err := (<-result).Err
		rig.Only(t, err, redlock.ErrNoQuorum)
		require.ErrorContains(t, err, "cannot read its uptime")
		require.Len(t, p.Events(redlock.EventAcquired), 2, "it started again")
	})
}

func TestAFullPoolFailsOnlyTheCallerWhoseNodeTimeoutEnds(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process(redlock.WithNodeTimeout(time.Second))
		p.Wires.Intercept(func([]redis.Cmder) error { return redis.ErrPoolExhausted })
		patient := f.Async(f.Ctx, p.NewMutex("patient").TryLock)
		time.Sleep(200 * time.Millisecond)

		err := p.NewMutex("hasty", redlock.WithNodeTimeout(100*time.Millisecond)).TryLock(f.Ctx)
		rig.Only(t, err, redlock.ErrNoQuorum)
		require.ErrorIs(t, rig.Details(t, err).Nodes[0].Err, redis.ErrPoolExhausted)

		p.Wires.Intercept(nil)
		require.NoError(t, rig.Receive(t, patient).Err)
		require.Empty(t, p.Events(redlock.EventNodeDown))
	})
}
