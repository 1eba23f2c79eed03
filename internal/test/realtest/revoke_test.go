package realtest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

const (
	revokedOfAlpha = "00000000000000000000000000000002:alpha"
	minHoldOfAlpha = "00000000000000000000000000000001:alpha"
)

var (
	alpha   = redlock.WithOwner("alpha")
	revoked = []error{redlock.ErrLost, redlock.ErrRevoked}
)

// requireTakenUntil checks that no rival can have "job" before until, and returns its status.
func requireTakenUntil(f *rig.Fleet, until time.Time) redlock.Status {
	f.T.Helper()
	r := f.Redlock()
	rig.Only(f.T, r.NewMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
	s, err := r.Inspect(f.Ctx, "job")
	require.NoError(f.T, err)
	require.True(f.T, s.Held)
	require.GreaterOrEqual(f.T, s.Remaining, time.Until(until))
	return s
}

// beforeWrite has hook called before a node is sent a command with this argument.
func beforeWrite(p *rig.Process, arg string, hook func(redis.Cmder) error, nodes ...int) {
	for _, i := range nodes {
		p.Wires[i : i+1].Intercept(func(cmds []redis.Cmder) error {
			if j := slices.IndexFunc(cmds, func(c redis.Cmder) bool { return slices.Contains(c.Args(), any(arg)) }); j >= 0 {
				return hook(cmds[j])
			}
			return nil
		})
	}
}

func TestARevokedHolderStopsAndTheNextStartsAfterItsValidity(t *testing.T) {
	rig.Both(t, 3, func(t *testing.T, f *rig.Fleet) {
		holder, operator := f.Redlock(), f.Redlock()
		f.Warm(holder)
		f.Warm(operator)
		m := f.LockEverywhere(holder, "job", append(brief(4*time.Second), alpha)...)
		job, until := m.KeepAlive(f.Ctx), m.Until()
		next := locking(f, f.Redlock().NewMutex("job"))

		require.NoError(t, operator.Revoke(f.Ctx, "job"))
		rig.Receive(t, job.Done())
		rig.Only(t, context.Cause(job), revoked...)
		assert.ErrorContains(t, context.Cause(job), "revoked")
		assert.False(t, m.Until().Before(until), "the validity stands")
		rig.Only(t, m.Extend(f.Ctx), revoked...)
		rig.Only(t, m.Unlock(f.Ctx), revoked...)
		require.NoError(t, rig.Receive(t, next).Err)
		assert.True(t, time.Now().After(until))
	})
}

func TestRevokeLeavesAMarkerThatNobodyCanUse(t *testing.T) {
	rig.Both(t, 3, func(t *testing.T, f *rig.Fleet) {
		r := f.Redlock()
		m := f.LockEverywhere(r, "job", alpha, redlock.WithTTL(2*rig.Forever), redlock.WithMinHold(9*rig.Forever))
		until := m.Until()
		for range 2 {
			require.NoError(t, r.Revoke(f.Ctx, "job"))
			f.AwaitValue("job", revokedOfAlpha)
		}
		for _, marker := range []string{revokedOfAlpha, minHoldOfAlpha, format.ReadersValue} {
			rig.Only(t, r.NewMutex("job").Adopt(f.Ctx, format.Ticket("job", marker)), redlock.ErrInvalid)
		}
		_, err := m.Fence(f.Ctx)
		rig.Only(t, err, revoked...)
		rig.Only(t, m.Unlock(f.Ctx), revoked...)
		f.Delivered(r, "job")

		s := requireTakenUntil(f, until)
		assert.True(t, s.Revoked)
		assert.Equal(t, "alpha", s.Owner)
		assert.Contains(t, s.String(), "revoked")
		f.RequireTTL("job", rig.Forever, 2*rig.Forever)
	})
}

// The holder acts after Revoke has read its token, when so many of five nodes have the marker.
func TestRevokeRacesWithTheHolder(t *testing.T) {
	t.Parallel()
	// revoke lets the other nodes have the marker, and returns Revoke's result.
	type race func(t *testing.T, f *rig.Fleet, m *redlock.Mutex, tooLate bool, revoke func() error)
	expect := func(t *testing.T, err error, fails bool, as ...error) {
		t.Helper()
		if fails {
			rig.Only(t, err, as...)
		} else {
			require.NoError(t, err)
		}
	}
	races := map[string]race{
		"renewal": func(t *testing.T, f *rig.Fleet, m *redlock.Mutex, tooLate bool, revoke func() error) {
			until := m.Until()
			expect(t, m.Extend(f.Ctx), tooLate, revoked...)
			if !tooLate {
				until = m.Until()
			}
			require.NoError(t, revoke())
			rig.Only(t, m.Extend(f.Ctx), revoked...)
			assert.True(t, requireTakenUntil(f, until).Revoked)
		},
		"release": func(t *testing.T, f *rig.Fleet, m *redlock.Mutex, tooLate bool, revoke func() error) {
			until := m.Until()
			if expect(t, m.Unlock(f.Ctx), tooLate, revoked...); tooLate {
				require.NoError(t, revoke())
				requireTakenUntil(f, until)
				return
			}
			f.AwaitValue("job", "", 2, 3, 4)
			next := f.Lock(f.Redlock(), "job", alpha)
			rig.Only(t, revoke(), redlock.ErrNotHeld)
			require.NoError(t, next.Extend(f.Ctx), "a later hold is left alone")
		},
		"release with a minimum hold": func(t *testing.T, f *rig.Fleet, m *redlock.Mutex, tooLate bool, revoke func() error) {
			until := m.Until()
			expect(t, m.Unlock(f.Ctx), tooLate, revoked...)
			f.AwaitValue("job", minHoldOfAlpha, 3, 4)
			if !tooLate {
				f.AwaitValue("job", minHoldOfAlpha, 2)
			}
			expect(t, revoke(), !tooLate, redlock.ErrNotHeld)
			assert.Equal(t, !tooLate, requireTakenUntil(f, until).MinHold)
		},
		"handoff": func(t *testing.T, f *rig.Fleet, m *redlock.Mutex, tooLate bool, revoke func() error) {
			until, taker := m.Until(), f.Redlock().NewMutex("job", alpha)
			ticket, err := m.Handoff()
			require.NoError(t, err)
			if expect(t, taker.Adopt(f.Ctx, ticket), tooLate, redlock.ErrLost); !tooLate {
				f.AwaitValue("job", taker.Token(), 2, 3, 4)
				until = taker.Until()
			}
			expect(t, revoke(), !tooLate, redlock.ErrNotHeld)
			assert.Equal(t, tooLate, requireTakenUntil(f, until).Revoked)
		},
	}
	all := []int{0, 1, 2, 3, 4}
	for name, race := range races {
		for _, marked := range []int{2, 3} {
			t.Run(fmt.Sprint(name, " at ", marked), func(t *testing.T) {
				rig.Both(t, 5, func(t *testing.T, f *rig.Fleet) {
					opts := []redlock.MutexOption{alpha}
					if strings.Contains(name, "minimum") {
						opts = append(opts, redlock.WithMinHold(9*rig.Forever))
					}
					m, operator := f.LockEverywhere(f.Redlock(), "job", opts...), f.ColdProcess()
					paused, resume := context.WithCancel(f.Ctx)
					defer resume()
					beforeWrite(operator, revokedOfAlpha, func(redis.Cmder) error { <-paused.Done(); return nil }, all[marked:]...)
					result := f.Async(f.Ctx, func(ctx context.Context) error { return operator.Revoke(ctx, "job") })
					f.AwaitValue("job", revokedOfAlpha, all[:marked]...)
					race(t, f, m, marked == 3, func() error {
						resume()
						return rig.Receive(t, result).Err
					})
				})
			})
		}
	}
}

func TestARevokeThatReachesAMinorityCanBeRepeated(t *testing.T) {
	rig.Both(t, 5, func(t *testing.T, f *rig.Fleet) {
		m, operator := f.LockEverywhere(f.Redlock(), "job", alpha), f.ColdProcess()
		beforeWrite(operator, revokedOfAlpha, func(c redis.Cmder) error {
			c.SetErr(rig.ReplyError("ERR not now"))
			return c.Err()
		}, 2, 3, 4)
		rig.Only(t, operator.Revoke(f.Ctx, "job"), redlock.ErrNoQuorum)
		f.AwaitValue("job", revokedOfAlpha, 0, 1)
		require.NoError(t, m.Extend(f.Ctx))
		until := m.Until()
		assert.False(t, requireTakenUntil(f, until).Revoked)

		// Neither the token nor the marker is on a majority of those that the second call reaches.
		require.NoError(t, f.ColdProcess().Reach(0, 1, 2, 3).Revoke(f.Ctx, "job"))
		rig.Only(t, m.Extend(f.Ctx), revoked...)
		rig.Only(t, f.Redlock().NewMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
	})
}

// Otherwise the markers on 3 and 4 would expire, and the holder would repair its way back to a majority.
func TestRevokeKeepsAKeyThatMissedARenewalAsLongAsTheOthers(t *testing.T) {
	rig.Both(t, 5, func(t *testing.T, f *rig.Fleet) {
		m := f.LockEverywhere(f.Redlock(), "job", alpha, redlock.WithTTL(2*rig.Forever))
		f.Run("pexpire job 600000", 3, 4)
		require.NoError(t, f.ColdProcess().Reach(2, 3, 4).Revoke(f.Ctx, "job"))
		f.RequireValue("job", revokedOfAlpha, 2, 3, 4)
		f.RequireTTL("job", time.Until(m.Until()), 2*rig.Forever+time.Minute)
	})
}

func TestRevokeDeletesAMinimumHoldAndWakesAWaiter(t *testing.T) {
	rig.Both(t, 3, func(t *testing.T, f *rig.Fleet) {
		r := f.Redlock()
		require.NoError(t, f.LockEverywhere(r, "job", alpha, redlock.WithMinHold(9*rig.Forever)).Unlock(f.Ctx))
		f.AwaitValue("job", minHoldOfAlpha)
		next := locking(f, f.Redlock(rig.NoPolling).NewMutex("job"))
		f.AwaitQueued("job", 1)
		rig.Eventually(t, "Inspect shows the minimum hold and its waiter", func() bool {
			s, err := r.Inspect(f.Ctx, "job")
			return err == nil && s.MinHold && !s.Revoked && s.Waiters == 1
		})
		require.NoError(t, r.Revoke(f.Ctx, "job"))
		require.NoError(t, rig.Receive(t, next).Err)
	})
}

func TestALateCopyOfRevokeSparesLaterHolds(t *testing.T) {
	f := rig.Real(t, 1)
	r, operator := f.Redlock(alpha, redlock.WithMinHold(9*rig.Forever)), f.ColdProcess()
	// replay revokes, and returns a function that sends the write again.
	replay := func(arg string) func() {
		sent := make(chan []any, 8)
		beforeWrite(operator, arg, func(c redis.Cmder) error { sent <- slices.Clone(c.Args()); return nil }, 0)
		require.NoError(t, operator.Revoke(f.Ctx, "job"))
		write := <-sent
		return func() { require.NoError(t, f.Admin[0].Do(f.Ctx, write...).Err()) }
	}
	f.Lock(r, "job")
	markAgain := replay(revokedOfAlpha)
	f.Set("job", "")
	require.NoError(t, f.Lock(r, "job").Unlock(f.Ctx))
	f.Run("pexpire job 10000000") // most of the minimum hold has passed
	deleteAgain := replay(minHoldOfAlpha)

	later := f.Lock(r, "job")
	markAgain()
	deleteAgain()
	require.NoError(t, later.Unlock(f.Ctx))
	markAgain()
	deleteAgain()
	f.RequireValue("job", minHoldOfAlpha)
}

func TestRevokeChangesNothingButAHoldersToken(t *testing.T) {
	rig.Both(t, 3, func(t *testing.T, f *rig.Fleet) {
		r, token := f.Redlock(), format.NewToken("")
		reader, permit := held(f, r.NewReadMutex("read")), held(f, r.NewPermit("pool", 2))
		f.Run("set data secret ex 9000")
		f.Run("set endless " + token)
		f.Run("set long " + token + ":" + strings.Repeat("x", format.MaxOwner+1) + " ex 9000")
		f.Run("set minority "+token+" ex 9000", 0)
		f.Run("rpush list " + token)
		for _, name := range []string{"free", "data", "endless", "long", "minority", "list"} {
			before := f.Values(name)
			rig.Only(t, r.Revoke(f.Ctx, name), redlock.ErrNotHeld)
			rig.Only(t, r.ForceUnlock(f.Ctx, name), redlock.ErrNotHeld)
			f.Delivered(r, name)
			assert.Equal(t, before, f.Values(name))
		}
		err := r.Revoke(f.Ctx, "read")
		rig.Only(t, err, redlock.ErrInvalid)
		require.ErrorContains(t, err, "readers")
		require.ErrorContains(t, r.Revoke(f.Ctx, "pool"), "permits")
		rig.Only(t, r.ForceUnlock(f.Ctx, "read"), redlock.ErrInvalid)
		rig.Only(t, r.ForceUnlock(f.Ctx, "pool"), redlock.ErrNotHeld)
		require.NoError(t, reader.Extend(f.Ctx))
		require.NoError(t, permit.Extend(f.Ctx))

		rig.Only(t, r.Revoke(f.Ctx, ""), redlock.ErrInvalid)
		require.NoError(t, r.Close())
		rig.Only(t, r.Revoke(f.Ctx, "free"), redlock.ErrClosed)
	})
}

func TestRevokeDoesNotTakeARestartedNodesWordThatNobodyHolds(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		r := f.Redlock()
		m := f.Lock(r, "job", alpha)
		f.Restart(1, 2)
		rig.Only(t, f.Redlock().Revoke(f.Ctx, "job"), redlock.ErrGuarded, redlock.ErrNoQuorum)

		rig.Eventually(t, "the holder has repaired the nodes", func() bool { return m.Extend(f.Ctx) == nil })
		job := m.KeepAlive(f.Ctx)
		require.NoError(t, f.Redlock().Revoke(f.Ctx, "job"))
		rig.Receive(t, job.Done())
		rig.Only(t, context.Cause(job), revoked...)
	})
}
