package realtest

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

func listedNames(f *rig.Fleet, r *redlock.Redlock, prefix string) (names []string) {
	f.T.Helper()
	list, err := r.List(f.Ctx, prefix)
	require.NoError(f.T, err)
	for _, s := range list {
		names = append(names, s.Name)
	}
	return names
}

func TestListShowsEveryKindOfLockAndNothingElse(t *testing.T) {
	rig.Both(t, 3, func(t *testing.T, f *rig.Fleet) {
		r := f.Redlock(alpha)
		m := f.LockEverywhere(r, "mutex")
		_, err := m.Fence(f.Ctx)
		require.NoError(t, err)
		held(f, r.NewReadMutex("read"))
		held(f, r.NewPermit("pool", 2))
		held(f, r.NewPermit("pool", 2))
		held(f, r.NewPermit("mutex", 5))
		require.NoError(t, f.Lock(r, "daily", redlock.WithMinHold(rig.Forever)).Unlock(f.Ctx))
		f.Lock(r, "revoked")
		require.NoError(t, r.Revoke(f.Ctx, "revoked"))
		f.Delivered(r, "mutex", "read", "pool", "daily", "revoked")
		for range 2 {
			locking(f, f.Redlock(rig.NoPolling).NewMutex("mutex"))
		}
		locking(f, f.Redlock(rig.NoPolling).NewPermit("pool", 2))
		f.AwaitQueued("mutex", 2)
		f.Await("one waits for a permit", func(c *redis.Client) bool { return c.ZCard(f.Ctx, format.SlotQueueKey("pool")).Val() == 1 })

		token := format.NewToken("")
		f.Run("set data secret ex 9000")
		f.Run("set hash " + token + token + " ex 9000")
		f.Run("set endless " + token)
		f.Run("set long " + token + ":" + strings.Repeat("secret", 50) + " ex 9000")
		f.Run("set x:redlock:y " + token + " ex 9000")
		f.Run("set minority secret ex 9000")
		f.Run("set minority "+token+" ex 9000", 0)
		f.Run("rpush list " + token)

		list, err := r.List(f.Ctx, "")
		require.NoError(t, err)
		assert.NotRegexp(t, `secret|[0-9a-f]{32}`, fmt.Sprintf("%v %#v", list, list))
		for i, s := range list {
			assert.Len(t, s.Nodes, 3)
			assert.Equal(t, s.Held, s.Remaining > 0)
			list[i].Nodes, list[i].Remaining = nil, 0
		}
		assert.Equal(t, []redlock.Status{
			{Name: "daily", Held: true, Owner: "alpha", MinHold: true},
			{Name: "mutex", Held: true, Owner: "alpha", Waiters: 2, Permits: 1},
			{Name: "pool", Permits: 2, Waiters: 1},
			{Name: "read", Held: true, Readers: true},
			{Name: "revoked", Held: true, Owner: "alpha", Revoked: true},
		}, list)
		assert.Empty(t, listedNames(f, r, "pool:"), "that is how the keys of its slots begin")
	})
}

func TestListTakesAPrefixAsText(t *testing.T) {
	rig.Both(t, 1, func(t *testing.T, f *rig.Fleet) {
		r := f.Redlock(redlock.WithKeyPrefix("[app]*"))
		f.Lock(f.Redlock(redlock.WithKeyPrefix("a")), "ab")
		names := []string{"\x00\xff\n", "%a", "a*", "a*b", "a?", "a[", "a[b]", `a\`, "ab", "{a}", "é"}
		for _, name := range names {
			f.Lock(r, name)
			held(f, r.NewPermit(name+"!", 1))
		}
		for _, prefix := range append(names, "", "*", "a", "\xc3") {
			var want []string
			for _, name := range names {
				want = append(want, name, name+"!")
			}
			want = slices.DeleteFunc(want, func(name string) bool { return !strings.HasPrefix(name, prefix) })
			assert.Equal(t, slices.Sorted(slices.Values(want)), listedNames(f, r, prefix), "%q", prefix)
		}
	})
}

func TestListNeedsOnlyAMajority(t *testing.T) {
	rig.Both(t, 3, func(t *testing.T, f *rig.Fleet) {
		var names []string
		holder := f.Redlock(redlock.WithTTL(2 * rig.Forever))
		for i := range 300 { // several batches
			names = append(names, fmt.Sprintf("job%03d", i))
		}
		rig.Together(len(names), func(i int) { assert.NoError(t, holder.NewMutex(names[i]).Lock(f.Ctx)) })
		f.Await("all are stored", func(c *redis.Client) bool { return len(c.Keys(f.Ctx, "job*").Val()) == len(names) })
		r := f.Redlock(redlock.WithNodeTimeout(3 * time.Second))
		f.Freeze(0)
		assert.Equal(t, names, listedNames(f, r, ""))

		f.Freeze(1)
		_, err := r.List(f.Within(50*time.Millisecond), "")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = f.Redlock(redlock.WithNodeTimeout(50*time.Millisecond)).List(f.Ctx, "")
		rig.Only(t, err, redlock.ErrNoQuorum)

		listing := f.Async(f.Ctx, func(ctx context.Context) error { _, err := r.List(ctx, ""); return err })
		require.NoError(t, r.Close())
		rig.Only(t, rig.Receive(t, listing).Err, redlock.ErrClosed)
		f.Thaw()
	})
}

func TestListShowsALockWhoseMajorityNeedsANodeThatIsDown(t *testing.T) {
	rig.Both(t, 3, func(t *testing.T, f *rig.Fleet) {
		holder := f.Process().Reach(0, 1)
		holder.Lock("job", alpha)
		held(f, holder.NewPermit("pool", 1))
		r := f.ColdProcess().Reach(1, 2)
		rig.Only(t, r.NewMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
		f.AwaitValue("job", "", 2)

		list, err := r.List(f.Ctx, "")
		require.NoError(t, err)
		require.Len(t, list, 2)
		assert.Equal(t, []any{"job", false, "alpha"}, []any{list[0].Name, list[0].Held, list[0].Nodes[1].Owner})
		assert.Equal(t, redlock.KeyUnknown, list[0].Nodes[0].State)
		assert.Equal(t, 1, list[1].Permits)
	})
}

// Some hosted services refuse a script that has no keys, or that touches one that it has not declared.
func TestListSendsNoScriptWithoutKeys(t *testing.T) {
	rig.Both(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		p.Lock("job")
		p.Wires.Intercept(func(cmds []redis.Cmder) error {
			for _, c := range cmds {
				if strings.HasPrefix(c.Name(), "eval") && fmt.Sprint(c.Args()[2]) == "0" {
					c.SetErr(rig.ReplyError("ERR Lua scripts without any input keys are not supported"))
					return c.Err()
				}
			}
			return nil
		})
		assert.Equal(t, []string{"job"}, listedNames(f, p.Redlock, ""))
	})
}

func TestListTakesNoRoundTripForEachSemaphore(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		const count, roundTrip = 500, 20 * time.Millisecond
		for i := range count {
			f.Run("set " + format.SlotKey(fmt.Sprint("pool", i), 0) + " " + format.NewToken("") + " ex 9000")
		}
		p := f.Process().Delay(roundTrip)
		start := time.Now()
		assert.Len(t, listedNames(f, p.Redlock, ""), count)
		t.Log(time.Since(start))
		assert.Less(t, time.Since(start), 30*roundTrip)
	})
}

func TestListBesideAMillionKeys(t *testing.T) {
	const keys = 1_000_000
	f := rig.RealAlone(t, 1)
	f.Ctx = t.Context() // a busy machine may need minutes
	for from := 0; from < keys; from += keys / 100 {
		require.NoError(t, f.Admin[0].Eval(f.Ctx, `
for i = ARGV[1], ARGV[1] + ARGV[2] - 1 do redis.call('set', 'other:' .. i, 'data', 'ex', '9000') end
return 1`, nil, from, keys/100).Err())
	}
	p := f.ColdProcess()
	names := []string{"a", "other:", "z"}
	var m *redlock.Mutex
	for _, name := range names {
		m = p.Lock(name)
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc) //nolint:gosec // it is far below the limit
	}

	// Near the end of the scan, a step is held back while the same Redlock renews a lock.
	var mu sync.Mutex
	steps, grown, before := 0, 0, heap()
	p.Wires.Intercept(func(cmds []redis.Cmder) error {
		if cmds[0].Name() != "scan" {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		if steps++; steps == 1900 {
			assert.NoError(t, m.Extend(f.Within(rig.Patience)))
			grown = heap() - before
		}
		return nil
	})
	assert.Equal(t, names, listedNames(f, p.Redlock, ""))
	assert.Greater(t, steps, 1900, "each step is small")
	assert.Less(t, grown, 4*keys, "the names alone have 12 bytes each")
}
