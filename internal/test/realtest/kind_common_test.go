package realtest

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/testenv"
)

// lockKind is one kind of lock, on "job" and for several names also on "task".
type lockKind struct {
	names []string
	new   func(*redlock.Redlock, ...redlock.MutexOption) redlock.Locker
	// rival is a holder that excludes new's, and the other way round.
	rival func(*redlock.Redlock) redlock.Locker
}

func forEachKind(t *testing.T, test func(*testing.T, *rig.Fleet, lockKind)) {
	t.Parallel()
	writer := func(r *redlock.Redlock) redlock.Locker { return r.NewMutex("job") }
	for name, k := range map[string]lockKind{
		"mutex": {[]string{"job"}, func(r *redlock.Redlock, opts ...redlock.MutexOption) redlock.Locker {
			return r.NewMutex("job", opts...)
		}, writer},
		"several names": {[]string{"job", "task"}, func(r *redlock.Redlock, opts ...redlock.MutexOption) redlock.Locker {
			return r.NewMultiMutex([]string{"task", "job"}, opts...)
		}, writer},
		"reader": {[]string{"job"}, func(r *redlock.Redlock, opts ...redlock.MutexOption) redlock.Locker {
			return r.NewReadMutex("job", opts...)
		}, writer},
		"permit": {[]string{"job"}, func(r *redlock.Redlock, opts ...redlock.MutexOption) redlock.Locker {
			return r.NewPermit("job", 1, opts...)
		}, func(r *redlock.Redlock) redlock.Locker { return r.NewPermit("job", 1) }},
	} {
		t.Run(name, func(t *testing.T) { test(t, rig.Real(t, 3), k) })
	}
}

func TestEachKindReportsItsEventsAndErrors(t *testing.T) {
	forEachKind(t, func(t *testing.T, f *rig.Fleet, k lockKind) {
		var log rig.EventLog
		r := rig.Open(t, clientsWithoutRetries(f.Addrs()), rig.Unhurried(redlock.WithObserver(log.Add))...)
		m := k.new(r)
		rig.Only(t, m.Extend(f.Ctx), redlock.ErrNotHeld)
		rig.Only(t, m.Unlock(f.Ctx), redlock.ErrNotHeld)
		require.NoError(t, m.TryDo(f.Ctx, m.Extend))
		require.Zero(t, m.Until())
		f.Delivered(r, k.names...)
		f.AwaitEmpty()

		held(f, m)
		rig.Only(t, m.TryLock(f.Ctx), redlock.ErrTaken)
		f.Delivered(r, k.names...)
		f.Run("flushall")
		rig.Only(t, m.Extend(f.Ctx), redlock.ErrLost)
		rig.Only(t, m.Unlock(f.Ctx), redlock.ErrLost)
		for kind, want := range map[redlock.EventKind][]string{
			redlock.EventAcquired: append(k.names, k.names...), redlock.EventNotAcquired: {"job"},
			redlock.EventExtended: k.names, redlock.EventReleased: k.names, redlock.EventLost: k.names,
		} {
			var names []string
			for _, e := range log.Of(kind) {
				names = append(names, e.Name)
			}
			require.ElementsMatch(t, want, names, kind)
		}

		f.Kill(2)
		require.NoError(t, m.Do(f.Ctx, m.Extend))
		f.Kill(1)
		rig.Only(t, m.TryLock(f.Ctx), redlock.ErrNoQuorum)
		f.AwaitEmpty(0)
		require.NoError(t, r.Close())
		rig.Only(t, m.Lock(f.Ctx), redlock.ErrClosed)
	})
}

func TestEachKindWaitsOnlyAsLongAsItIsTold(t *testing.T) {
	forEachKind(t, func(t *testing.T, f *rig.Fleet, k lockKind) {
		r := f.Redlock(rig.NoPolling)
		rival := held(f, k.rival(f.Redlock()))
		err := k.new(r).TryDo(f.Ctx, func(context.Context) error { panic("it ran without the lock") })
		rig.Only(t, err, redlock.ErrTaken)
		require.NotErrorIs(t, err, redlock.ErrGuarded)
		require.Len(t, rig.Details(t, err).Nodes, 3)

		// While the first waits, the reason is known however soon the second gives up.
		first := k.new(r)
		result := locking(f, first)
		rig.Eventually(t, "the first waits", func() bool { return len(f.Admin[0].PubSubChannels(f.Ctx, "*").Val()) > 0 })
		err = k.new(r, redlock.WithMaxWait(20*time.Millisecond)).Lock(f.Ctx)
		rig.Only(t, err, redlock.ErrTaken)
		require.Equal(t, "job", rig.Details(t, err).Name)

		require.NoError(t, rival.Unlock(f.Ctx))
		require.NoError(t, rig.Receive(t, result).Err)
		rig.Only(t, rival.TryLock(f.Ctx), redlock.ErrTaken)
	})
}

func TestEachKindKeepsAMinimumHold(t *testing.T) {
	forEachKind(t, func(t *testing.T, f *rig.Fleet, k lockKind) {
		r := f.Redlock()
		require.NoError(t, held(f, k.new(r, redlock.WithMinHold(rig.Forever))).Unlock(f.Ctx))
		rig.Only(t, k.rival(r).TryLock(f.Ctx), redlock.ErrTaken)
		f.Delivered(r, k.names...)
		for _, key := range rig.Keys(t, f.Admin[0]) {
			f.RequireTTL(key, rig.Forever-2*rig.Patience, rig.Forever+rig.Patience)
		}
	})
}

func TestEachKindIsGuardedAndRepaired(t *testing.T) {
	forEachKind(t, func(t *testing.T, f *rig.Fleet, k lockKind) {
		f.Age()
		r := f.Redlock()
		m := k.new(r)
		f.Restart(1, 2)
		err := m.TryLock(f.Ctx)
		rig.Only(t, err, redlock.ErrNoQuorum, redlock.ErrGuarded)
		result := locking(f, m)
		rig.Eventually(t, "it waits", func() bool { return len(f.Admin[0].PubSubChannels(f.Ctx, "*").Val()) > 0 })
		f.Age()
		require.NoError(t, rig.Receive(t, result).Err)
		require.NoError(t, m.Extend(f.Ctx)) // repairs a node whose guard had not quite ended

		for node := range f.Servers { // a rolling restart
			f.Delivered(r, k.names...)
			f.Restart(node)
			require.NoError(t, m.Extend(f.Ctx))
			f.Delivered(r, k.names...)
			f.Age()
		}
		rig.Only(t, k.rival(r).TryLock(f.Ctx), redlock.ErrTaken)

		// Guarded nodes neither confirm the hold nor disown it.
		f.Restart(1, 2)
		rig.Only(t, m.Extend(f.Ctx), redlock.ErrNoQuorum)

		// That has repaired them. They restarted while they had the token, so they confirm it.
		f.Delivered(r, k.names...)
		f.Kill(0)
		require.NoError(t, m.Extend(f.Ctx))
		f.Restart()
		require.NoError(t, m.Unlock(f.Ctx))
	})
}

func TestNoKindCountsAServerWithTwoAddressesTwice(t *testing.T) {
	f := rig.Real(t, 1)
	_, other := testenv.Links(t, f.Servers)
	r := rig.Open(t, testenv.NewClients(append(other, f.Servers[0].Addr)), rig.Unhurried()...)
	for _, m := range []redlock.Locker{r.NewMultiMutex(threeNames), r.NewReadMutex("job"), r.NewPermit("job", 1)} {
		err := m.TryLock(f.Ctx)
		rig.Only(t, err, redlock.ErrNoQuorum)
		require.ErrorContains(t, err, "the same server as another node")
	}
}

func TestBadInputToAnyKindIsNamedAndChangesNothing(t *testing.T) {
	f := rig.Real(t, 1)
	r := f.Redlock()
	ticket, token := handOff(f, r)
	reader, permit := held(f, r.NewReadMutex("read")), held(f, r.NewPermit("job", 2))
	f.Run("config resetstat")
	refused := func(err error, cause string) {
		t.Helper()
		rig.Only(t, err, redlock.ErrInvalid)
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), token)
		require.NotContains(t, err.Error(), ticket[strings.LastIndex(ticket, ".")+1:][:16])
	}

	var tooMany []string
	for i := range 1025 {
		tooMany = append(tooMany, fmt.Sprint(i))
	}
	for m, cause := range map[redlock.Locker]string{
		r.NewMultiMutex(nil):                                "1 to 1024 names, got 0",
		r.NewMultiMutex(tooMany):                            "1 to 1024 names, got 1025",
		r.NewMultiMutex([]string{"a", ""}):                  "name is empty",
		r.NewMultiMutex([]string{"a", "z:redlock:z"}):       `"z:redlock:z"`,
		r.NewMultiMutex(threeNames, redlock.WithMaxWait(0)): "maximum wait",
		r.NewPermit("job", -1):                              "1 to 4096, not -1",
		r.NewPermit("job", 0):                               "1 to 4096, not 0",
		r.NewPermit("job", 4097):                            "1 to 4096, not 4097",
		r.NewPermit("", 1):                                  "name is empty",
		r.NewReadMutex("job", redlock.WithTTL(0)):           "TTL",
	} {
		refused(m.Lock(f.Ctx), cause)
		refused(m.TryLock(f.Ctx), cause)
		rig.Only(t, m.Unlock(f.Ctx), redlock.ErrNotHeld)
	}
	refused(r.NewMultiMutex(threeNames).Do(f.Ctx, nil), "function is nil")
	var noContext context.Context
	refused(r.NewMultiMutex(threeNames).Lock(noContext), "context is nil")

	taker := r.NewMutex("job")
	for _, bad := range []string{"", token, ticket + "\n", ticket[1:], format.Ticket("job", format.ReadersValue)} {
		refused(taker.Adopt(f.Ctx, bad), "malformed")
	}
	refused(taker.Adopt(noContext, ticket), "context is nil")
	refused(r.NewMutex("other").Adopt(f.Ctx, ticket), "another name")
	refused(f.Redlock(redlock.WithKeyPrefix("app:")).NewMutex("job").Adopt(f.Ctx, ticket), "key prefix")
	refused(r.NewMutex("job", redlock.WithTTL(0)).Adopt(f.Ctx, ticket), "TTL")
	for _, m := range []*redlock.Mutex{reader, permit, r.NewReadMutex("job"), r.NewPermit("job", 1)} {
		_, fenceErr := m.Fence(f.Ctx)
		_, handoffErr := m.Handoff()
		for _, err := range []error{fenceErr, handoffErr, m.Adopt(f.Ctx, ticket)} {
			refused(err, "a reader or a permit")
		}
	}

	require.Zero(t, f.Calls(f.Admin[0], "set")+f.Calls(f.Admin[0], "evalsha"))
	require.NoError(t, reader.Unlock(f.Ctx))
	require.NoError(t, permit.Unlock(f.Ctx))
	require.NoError(t, taker.Adopt(f.Ctx, ticket))
}

// A node that is out of memory refuses a script's first write, if that could take memory.
func TestEachKindKeepsAMinimumHoldThatIsLongerThanItsTTL(t *testing.T) {
	t.Parallel()
	for _, maxMemory := range []string{"0", "1"} {
		t.Run("maxmemory "+maxMemory, func(t *testing.T) {
			forEachKind(t, func(t *testing.T, f *rig.Fleet, k lockKind) {
				const minHold = 24 * rig.Forever
				r := f.Redlock()
				m := held(f, k.new(r, redlock.WithMinHold(minHold)))
				f.Delivered(r, k.names...)
				keys := rig.Keys(t, f.Admin[0])
				require.NotEmpty(t, keys)
				f.Run("config set maxmemory " + maxMemory)
				require.NoError(t, m.Unlock(f.Ctx))
				f.Delivered(r, k.names...)
				f.Run("config set maxmemory 0")
				for _, key := range keys {
					f.RequireTTL(key, minHold-2*rig.Patience, minHold+rig.Patience)
				}
				rig.Only(t, k.rival(r).TryLock(f.Ctx), redlock.ErrTaken)
			})
		})
	}
}
