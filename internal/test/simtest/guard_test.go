package simtest

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

// Each letter is a node: g is guarded, n has another's key, y is free, and x is frozen.
// The error must not depend on the order in which they answer.
func TestErrGuardedMeansThatTheGuardWasInTheWay(t *testing.T) {
	taken := []error{redlock.ErrTaken}
	for nodes, want := range map[string][]error{
		"ggggg": guarded, "gggyy": guarded, "nnggg": guarded, "gnngg": guarded, "gyyxx": guarded, "ggyxx": guarded,
		"nnngg": taken, "ggnnn": taken, "ggnyy": taken, "gnyxx": taken, "nnnyy": taken,
		"ggyyy": nil, "ggxxx": {redlock.ErrNoQuorum},
	} {
		t.Run(nodes, func(t *testing.T) {
			rig.Simulate(t, len(nodes), func(t *testing.T, f *rig.Fleet) {
				p := f.ColdProcess(redlock.WithRestartGuard(ttl))
				for i, state := range nodes {
					f.Nodes.Delay(time.Duration(i)*ms, p.Clients[i])
					switch state {
					case 'g':
						f.Restart(i)
					case 'n':
						f.Set("job", "other", i)
					case 'x':
						f.Freeze(i)
					}
				}
				rig.Only(t, p.NewMutex("job").TryLock(f.Ctx), want...)
			})
		})
	}
}

var guarded = []error{redlock.ErrNoQuorum, redlock.ErrGuarded}

// At the default TTL, a node votes when it has been up for this long.
const guardTime = 12 * time.Second

// kindsOfLock makes each kind of lock.
var kindsOfLock = map[string]func(*redlock.Redlock, ...redlock.MutexOption) redlock.Locker{
	"mutex": func(r *redlock.Redlock, opts ...redlock.MutexOption) redlock.Locker {
		return r.NewMutex("job", opts...)
	},
	"several names": func(r *redlock.Redlock, opts ...redlock.MutexOption) redlock.Locker {
		return r.NewMultiMutex([]string{"job", "task"}, opts...)
	},
	"reader": func(r *redlock.Redlock, opts ...redlock.MutexOption) redlock.Locker {
		return r.NewReadMutex("job", opts...)
	},
	"permit": func(r *redlock.Redlock, opts ...redlock.MutexOption) redlock.Locker {
		return r.NewPermit("job", 1, opts...)
	},
}

// The guard outlasts the 10 s for which Lock waits for a majority that does not answer.
func TestAGuardSaysHowLongItLastsAndLockWaitsItOut(t *testing.T) {
	for kind, newLock := range kindsOfLock {
		t.Run(kind, func(t *testing.T) {
			rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
				p := f.Process(redlock.WithRetryDelay(2*time.Second, 2*time.Second)).Delay(ms, 0, 1, 2) // so that all are heard
				m := newLock(p.Redlock, redlock.WithTTL(time.Minute))
				f.Restart(0)
				time.Sleep(5 * time.Second)
				f.Restart(1, 2)
				err := m.TryLock(f.Ctx)
				rig.Only(t, err, guarded...)
				require.ErrorContains(t, err, "for about 57s more")
				result := rig.Timed(f.Ctx, m.Lock)
				require.NoError(t, result.Err)
				require.InDelta(t, 58*time.Second, result.Took, float64(time.Second+10*ms), "at the next poll")
			})
		})
	}
}

func TestNodesAreFoundersOnlyIfTheyStartWithinAMinute(t *testing.T) {
	for gap, want := range map[time.Duration][]error{3 * time.Second: nil, 30 * time.Second: nil, 31 * time.Second: guarded} {
		rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
			for i := range 3 {
				time.Sleep(gap)
				f.Restart(i)
			}
			rig.Timed(f.Ctx, f.Redlock(redlock.WithTTL(time.Hour)).NewMutex("job").TryLock).Is(t, 0, want...)
		})
	}
}

func TestFoundersVoteForALongTTLAfterTheirRecordHasExpired(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		f.Restart()
		f.Process()
		const month = 30 * 24 * time.Hour
		time.Sleep(month)
		require.Zero(t, f.Admin[0].DBSize(t.Context()).Val())
		rig.Timed(t.Context(), f.Redlock(redlock.WithTTL(2*month)).NewMutex("job").TryLock).Is(t, 0)
	})
}

// Without the record, the three would still seem to have started together.
func TestTheRecordOutlastsTheGuardOfAnEarlyRestart(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		long := redlock.WithTTL(30 * time.Minute)
		f.Restart()
		f.Process()
		holder := f.Process(long)
		time.Sleep(59 * time.Second)
		until := holder.Lock("job").Until()
		f.Restart(0, 1)
		time.Sleep(time.Until(until) - ms)
		rig.Only(t, f.Redlock(long).NewMutex("job").TryLock(f.Ctx), guarded...)
	})
}

func TestNewNodesVoteAtOnceBesideTwoDeadOnes(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		f.Restart()
		f.Kill(0, 1)
		m := f.Redlock().NewMutex("job")
		first := rig.Timed(f.Ctx, m.TryLock)
		require.NoError(t, first.Err)
		require.Less(t, first.Took, 2*nodeTimeout, "go-redis repeats its handshakes, with random pauses")
		rig.Timed(f.Ctx, m.Extend).Is(t, 0)
		rig.Timed(f.Ctx, m.Unlock).Is(t, 0)
		f.Freeze(0)
		rig.Timed(f.Ctx, f.Redlock().NewMutex("job").TryLock).Is(t, 0) // the record spares it the wait
	})
}

func TestNodesThatAreOlderThanTheTTLDoNotWaitToLearnWhetherTheSetIsNew(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		f.Restart()
		time.Sleep(guardTime)
		f.Freeze(0)
		rig.Timed(f.Ctx, f.Redlock().NewMutex("job").TryLock).Is(t, 0)
		f.Thaw(0)
		require.NotContains(t, f.Values(format.FoundersKey(""), 1, 2, 3, 4), "")
	})
}

// A process that has missed a restart of all nodes takes them for founders, and records that.
func TestAProcessThatSawTheRestartBelievesNoRecord(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		running := f.Process()
		f.Restart()
		f.Process()
		rig.Only(t, running.NewMutex("job").TryLock(f.Ctx), guarded...)
	})
}

func TestTheStrictGuardClosesWhatTheDefaultLeavesOpen(t *testing.T) {
	strict := redlock.WithRestartGuard(time.Minute)
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		holder := f.Process(strict).Lock("job", redlock.WithTTL(time.Minute))
		f.Restart()
		rival := f.Redlock(strict).NewMutex("job") // a new process, and with a shorter TTL
		require.NoError(t, rival.Lock(f.Ctx))
		require.True(t, time.Now().After(holder.Until()))
		require.Empty(t, f.Admin[0].Keys(f.Ctx, "*founders").Val())
	})
}

func TestTheGuardCannotBeBothStrictAndOff(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		strict, off := redlock.WithRestartGuard(ttl), redlock.WithoutRestartGuard()
		for _, opts := range [][]redlock.Option{{strict, off}, {off, strict}} {
			_, err := redlock.New(f.Admin, opts...)
			rig.Only(t, err, redlock.ErrInvalid)
			require.ErrorContains(t, err, "WithoutRestartGuard")
		}
	})
}

// By the last restart, a majority is inside the guard.
func TestAKeptHoldSurvivesARollingRestartThatOutrunsTheGuard(t *testing.T) {
	for kind, newLock := range kindsOfLock {
		t.Run(kind, func(t *testing.T) {
			rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
				require.NoError(t, newLock(f.Process().Redlock).Do(f.Ctx, func(ctx context.Context) error {
					for i := range 5 {
						time.Sleep(ttl * 4 / 10)
						f.Restart(i)
					}
					return rig.Work(2 * ttl)(ctx)
				}))
			})
		})
	}
}

// failInfo replaces the replies to INFO with err.
func failInfo(cmds []redis.Cmder, err error) {
	for _, c := range cmds {
		if c.Name() == "info" {
			c.SetErr(err)
		}
	}
}

func TestAYesWhoseInfoWasLostIsNoVote(t *testing.T) {
	causes := map[string]error{"with the connection": io.EOF, "to a busy server": rig.ReplyError("BUSY running a script")}
	rig.SimulateEach(t, 1, causes, func(t *testing.T, f *rig.Fleet, cause error) {
		p := f.Process()
		f.Restart()
		var once sync.Once
		p.Wires.AfterReplies(func(cmds []redis.Cmder) { once.Do(func() { failInfo(cmds, cause) }) })
		require.ErrorIs(t, p.NewMutex("job").TryLock(f.Ctx), redlock.ErrNoQuorum)
		time.Sleep(time.Second)
		rig.Only(t, p.NewMutex("job").TryLock(f.Ctx), guarded...)
	})
}

// The SET's first copy is answered after 2 s, and the second after 3 s more than it took to resend it.
func TestAYesFromAResentPipelineNeedsItsInfo(t *testing.T) {
	rig.SimulateEach(t, 1, map[string]bool{"it has it": false, "it is lost": true}, func(t *testing.T, f *rig.Fleet, lost bool) {
		p := f.Process().Delay(10 * ms)
		holder := func(ctx context.Context) error { _, _, err := p.Holder(ctx, "job"); return err }
		rig.Only(t, holder(f.Ctx))
		var copies atomic.Int32
		p.Wires.AfterReplies(func(cmds []redis.Cmder) {
			if cmds[len(cmds)-1].Name() != "info" {
				return
			}
			switch copies.Add(1) {
			case 1:
				if time.Sleep(2 * time.Second); lost {
					failInfo(cmds, io.EOF)
				}
			case 2:
				time.Sleep(3 * time.Second)
			}
		})
		// The SET shares a pipeline with a call whose node timeout is shorter, and so is overdue early.
		f.Async(f.Ctx, holder)
		locked := f.Async(f.Ctx, p.NewMutex("job", redlock.WithNodeTimeout(ttl/2)).TryLock)
		f.Async(f.Ctx, holder)
		result := <-locked
		require.NoError(t, result.Err)
		require.Greater(t, copies.Load(), int32(1))
		require.Equal(t, lost, result.Took > 3*time.Second, "it took %v", result.Took)
		time.Sleep(3 * time.Second)
	})
}

func TestANodeThatCannotGiveInfoVotesAndIsAskedOnceAMinute(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		f.Restart()
		questions := p.Wires.Count("info")
		p.Wires.AfterReplies(func(cmds []redis.Cmder) { failInfo(cmds, rig.ReplyError("NOPERM no INFO")) })
		m := p.NewMutex("job", redlock.WithTTL(time.Hour))
		for range 120 {
			require.NoError(t, m.TryDo(f.Ctx, rig.Work(time.Second)))
		}
		require.EqualValues(t, 2, questions.Load())

		p.Wires.AfterReplies(nil)
		rig.Only(t, m.TryLock(f.Ctx), guarded...)
	})
}

func TestNodesThatAllAbstainForAnotherCauseThanTheGuardGiveAnError(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		p.Wires.AfterReplies(func(cmds []redis.Cmder) {
			for _, c := range cmds {
				if c.Name() == "set" {
					c.(interface{ SetVal(any) }).SetVal([]any{int64(1)})
				}
			}
		})
		require.ErrorIs(t, p.NewMutex("job").TryLock(f.Ctx), redlock.ErrNoQuorum)
	})
}
