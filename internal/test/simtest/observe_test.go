package simtest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

func TestPingReturnsAsSoonAsAMajorityHasAnswered(t *testing.T) {
	rig.SimulateEach(t, 5, outages, func(t *testing.T, f *rig.Fleet, fail func(*rig.Fleet, ...int)) {
		p := f.Process(redlock.WithRestartGuard(ttl))
		f.Restart(0, 1, 2, 3, 4)
		rig.Timed(f.Ctx, p.Ping).Is(t, 0) // guarded nodes answer
		time.Sleep(time.Second)
		p.Delay(10 * ms)
		fail(f, 0, 1)
		rig.Timed(f.Ctx, p.Ping).Is(t, 10*ms)

		fail(f, 2)
		r := rig.Timed(f.Ctx, p.Ping)
		rig.Only(t, r.Err, redlock.ErrNoQuorum)
		require.LessOrEqual(t, r.Took, nodeTimeout)
		require.Equal(t, "ping", rig.Details(t, r.Err).Op)
		require.Len(t, rig.Details(t, r.Err).Nodes, 5)

		f.Restart(2)
		time.Sleep(time.Second)
		require.NoError(t, p.Ping(f.Ctx))
	})
}

// Each letter is a node: a and b are two holders' tokens, - is free, and x is frozen.
func TestHolderReturnsAsSoonAsItCanTell(t *testing.T) {
	for nodes, want := range map[string]struct {
		owner string
		took  time.Duration
		err   []error
	}{
		"aaaxx": {owner: "a"}, "bbaaa": {owner: "a"}, "-bxbb": {owner: "b"},
		"-----": {}, "---xx": {}, "aabb-": {}, "ab--x": {},
		"aa-xx": {took: nodeTimeout, err: []error{redlock.ErrNoQuorum}},
		"aabbx": {took: nodeTimeout, err: []error{redlock.ErrNoQuorum}},
		"--xxx": {took: afterPause, err: []error{redlock.ErrNoQuorum}},
	} {
		t.Run(nodes, func(t *testing.T) {
			rig.Simulate(t, len(nodes), func(t *testing.T, f *rig.Fleet) {
				for i, state := range nodes {
					switch state {
					case 'a', 'b':
						f.Set("app:job", fmt.Sprintf("%032x:%c", state, state), i)
					case 'x':
						f.Freeze(i)
					}
				}
				start := time.Now()
				owner, held, err := f.ColdProcess(redlock.WithKeyPrefix("app:")).Holder(f.Ctx, "job")
				rig.Result{Err: err, Took: time.Since(start)}.Is(t, want.took, want.err...)
				require.Equal(t, want.owner, owner)
				require.Equal(t, want.owner != "", held)
				if err != nil {
					require.ErrorContains(t, err, `redlock: holder "job"`)
				}
			})
		})
	}
}

func TestALockCanBeHeldWithNoOwner(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		p.Lock("unlabelled")
		f.Set("foreign", "secret:value", 0, 1, 2)
		require.NoError(t, p.NewReadMutex("readers", redlock.WithOwner("host-1")).Lock(f.Ctx))
		for _, name := range []string{"unlabelled", "foreign", "readers"} {
			owner, held, err := p.Holder(f.Ctx, name)
			require.NoError(t, err)
			require.True(t, held, name)
			require.Empty(t, owner, name)

			status, err := p.Inspect(f.Ctx, name)
			require.NoError(t, err)
			require.Empty(t, status.Owner+status.Nodes[0].Owner, name)
			require.Equal(t, name == "readers", status.Readers, name)
			require.Equal(t, name == "readers", status.Nodes[0].Readers, name)
		}
	})
}

type requestID struct{}

func TestEventsComeWithTheContextOfTheCallThatLocked(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		var mu sync.Mutex
		var heard []string
		p := f.ColdProcess(redlock.WithContextObserver(func(ctx context.Context, e redlock.Event) {
			assert.Nil(t, ctx.Done(), "the context never ends")
			mu.Lock()
			defer mu.Unlock()
			heard = append(heard, fmt.Sprint(e.Kind, " ", ctx.Value(requestID{})))
		}))
		request := func(id int) context.Context { return context.WithValue(f.Within(time.Second), requestID{}, id) }

		m := p.NewMutex("job")
		require.NoError(t, m.Lock(request(1)))
		rig.Only(t, m.TryLock(request(2)), redlock.ErrTaken)
		m.KeepAlive(request(3))
		time.Sleep(ttl / 2)
		require.NoError(t, m.Extend(request(4)))
		require.NoError(t, m.Unlock(request(5)))

		f.Kill(0)
		require.NoError(t, m.Lock(request(6)))
		time.Sleep(ttl)
		rig.Only(t, m.Unlock(request(7)), redlock.ErrLost)

		mu.Lock()
		defer mu.Unlock()
		require.Equal(t, []string{
			"acquired 1", "not_acquired 2", "extended 1", "extended 1", "released 1", "acquired 6", "node_down <nil>", "lost 6",
		}, heard)
	})
}

func TestContextObserversAddUpAndPlainOnesReplace(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		var heard []string
		plain := func(id string) redlock.Option {
			return redlock.WithObserver(func(redlock.Event) { heard = append(heard, id) })
		}
		contextual := func(id string) redlock.Option {
			return redlock.WithContextObserver(func(context.Context, redlock.Event) { heard = append(heard, id) })
		}
		f.ColdProcess(contextual("a"), plain("replaced"), contextual("b"), plain("c"), redlock.WithContextObserver(nil)).Lock("job")
		require.ElementsMatch(t, []string{"a", "b", "c"}, heard)
		f.ColdProcess(redlock.WithObserver(nil)).Lock("other")
	})
}

func TestAnObserverThatPanicsLeavesTheMutexUsable(t *testing.T) {
	kinds := map[string]redlock.EventKind{"acquired": redlock.EventAcquired, "released": redlock.EventReleased}
	rig.SimulateEach(t, 3, kinds, func(t *testing.T, f *rig.Fleet, kind redlock.EventKind) {
		m := f.ColdProcess(redlock.WithObserver(func(e redlock.Event) {
			if e.Kind == kind {
				kind = ""
				panic("boom")
			}
		})).NewMutex("job")
		require.PanicsWithValue(t, "boom", func() { _ = m.Do(f.Ctx, rig.Work(0)) })
		f.RequireValue("job", "")
		require.NoError(t, m.TryDo(f.Ctx, rig.Work(0)))
	})
}
