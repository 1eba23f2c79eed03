package simtest

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

// A running rival has used the nodes before the fault, and a new one has not.

// forEachKind runs test on one node, for each kind of lock. rival makes the lock that it excludes.
func forEachKind(t *testing.T, test func(t *testing.T, f *rig.Fleet, holder, rival func(*rig.Process) redlock.Locker)) {
	for kind, newLock := range kindsOfLock {
		newRival := newLock
		if kind == "reader" {
			newRival = kindsOfLock["mutex"]
		}
		t.Run(kind, func(t *testing.T) {
			rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
				test(t, f,
					func(p *rig.Process) redlock.Locker { return newLock(p.Redlock) },
					func(p *rig.Process) redlock.Locker { return newRival(p.Redlock) })
			})
		})
	}
}

func TestAfterAFailoverThatLosesAKeyRivalsLockOnlyAfterItsValidity(t *testing.T) {
	forEachKind(t, func(t *testing.T, f *rig.Fleet, holder, rival func(*rig.Process) redlock.Locker) {
		running, m := f.Process(), holder(f.Process())
		f.Nodes.Node(0).PauseReplication()
		require.NoError(t, m.Lock(f.Ctx))
		f.Nodes.Node(0).Failover()

		rivals := []redlock.Locker{rival(f.ColdProcess()), rival(running)}
		for _, r := range rivals {
			err := r.TryLock(f.Ctx)
			rig.Only(t, err, guarded...)
			require.ErrorContains(t, err, "failover")
			require.NotContains(t, err.Error(), "Trust", "the wait is short")
		}
		rig.Together(len(rivals), func(i int) {
			assert.NoError(t, rivals[i].Do(f.Ctx, rig.Work(0)))
			assert.WithinRange(t, time.Now(), m.Until(), m.Until().Add(3*time.Second))
		})
	})
}

func TestAJobKeepsItsLockThroughAFailover(t *testing.T) {
	forEachKind(t, func(t *testing.T, f *rig.Fleet, holder, rival func(*rig.Process) redlock.Locker) {
		m, node := holder(f.Process()), f.Nodes.Node(0)
		var waiting <-chan rig.Result
		node.PauseReplication()
		require.NoError(t, m.Do(f.Ctx, func(ctx context.Context) error {
			waiting = f.Async(f.Ctx, rival(f.Process()).Lock)
			for range 3 { // the first loses the key, and the others nothing
				node.Failover()
				time.Sleep(ttl * 7 / 10)
			}
			defer func() { assert.Empty(t, waiting) }()
			return rig.Work(2 * ttl)(ctx)
		}))
		require.NoError(t, (<-waiting).Err)
	})
}

func TestAnUnlockAfterAFailoverThatLostTheKeyIsNoLoss(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		f.Nodes.Node(0).PauseReplication()
		m := p.Lock("job")
		f.Nodes.Node(0).Failover()
		require.NoError(t, m.Unlock(f.Ctx))
	})
}

func TestARunningRivalNoticesAnAddressThatMovesToAnEmptyServer(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		f.Nodes.Node(1).PauseReplication()
		running := f.Process().Reach(1, 2)
		until := f.Process().Reach(0, 1).Lock("job").Until()
		time.Sleep(3 * time.Second)
		f.Nodes.Node(1).Failover()
		rig.Only(t, running.NewMutex("job").TryLock(f.Ctx), guarded...)
		f.AwaitValue("job", "", 1, 2)                                                       // the attempt has withdrawn its token
		rig.Only(t, f.ColdProcess().Reach(1, 2).NewMutex("job").TryLock(f.Ctx), guarded...) // from the record that it has left
		require.NoError(t, running.NewMutex("job").Lock(f.Ctx))
		require.True(t, time.Now().After(until))
	})
}

func TestAFailoverWhileNobodyLocksDelaysNobody(t *testing.T) {
	rig.SimulateEach(t, 1, map[string]bool{"running": true, "new": false}, func(t *testing.T, f *rig.Fleet, running bool) {
		p := f.Process()
		time.Sleep(ttl + 3*time.Minute)
		f.Nodes.Node(0).Failover()
		if !running {
			p = f.ColdProcess()
		}
		rig.Timed(f.Ctx, p.NewMutex("job").TryLock).Is(t, 0)
	})
}

func TestAProcessThatComesLateDoesNotProlongTheWait(t *testing.T) {
	faults := map[string]func(*rig.Fleet){
		"failover": func(f *rig.Fleet) { f.Nodes.Node(0).Failover() },
		"restart":  func(f *rig.Fleet) { f.Restart() },
	}
	rig.SimulateEach(t, 1, faults, func(t *testing.T, f *rig.Fleet, fault func(*rig.Fleet)) {
		early, late := f.Process(), f.Process()
		time.Sleep(5 * time.Second)
		fault(f)
		rig.Only(t, early.NewMutex("job").TryLock(f.Ctx), guarded...)
		time.Sleep(guardTime)
		rig.Timed(f.Ctx, late.NewMutex("job").TryLock).Is(t, 0)
	})
}

// The short lock renews the record last, and must not cut its life.
func TestTheRecordOfAServerOutlastsTheLongestLock(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		long, p := redlock.WithTTL(30*time.Minute), f.Process()
		until := p.Lock("job", long).Until()
		f.Process()
		f.Set("job", "") // as if the replica had missed it
		time.Sleep(time.Until(until) - ms)
		f.Nodes.Node(0).Failover()
		rig.Only(t, f.Redlock(long).NewMutex("job").TryLock(f.Ctx), guarded...)
	})
}

func TestASteadyLoadRenewsTheRecordOnceAMinuteAndNeverWaitsForIt(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process().Delay(10 * ms)
		f.Warm(p.Redlock)
		scripts, m := p.Wires.Count("evalsha"), p.NewMutex("job")
		const pairs = 60
		for range pairs {
			time.Sleep(5 * time.Second)
			result := rig.Timed(f.Ctx, m.TryLock)
			result.Is(t, 10*ms)
			require.NoError(t, m.Unlock(f.Ctx))
		}
		time.Sleep(time.Second)
		require.EqualValues(t, pairs+2*5, scripts.Load(), "a read and a write in each minute")
		f.Nodes.Node(0).Failover()
		rig.Only(t, f.Redlock().NewMutex("job").TryLock(f.Ctx), guarded...)
	})
}

func TestTheStrictGuardCoversAFailoverWithItsOwnBound(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process(redlock.WithRestartGuard(5 * time.Minute))
		f.Nodes.Node(0).Failover()
		require.NoError(t, p.Trust(f.Ctx))
		err := p.NewMutex("job").TryLock(f.Ctx)
		rig.Only(t, err, guarded...)
		require.NotContains(t, err.Error(), "Trust")
		require.InDelta(t, 305, rig.Timed(f.Ctx, p.NewMutex("job").Lock).Took.Seconds(), 1)
	})
}

func TestTrustEndsALongWait(t *testing.T) {
	faults := map[string]func(*rig.Fleet){
		"took over": func(f *rig.Fleet) { f.Nodes.Node(0).Failover() },
		"restarted": func(f *rig.Fleet) { f.Restart() },
	}
	for cause, fault := range faults {
		t.Run(cause, func(t *testing.T) {
			rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
				long := redlock.WithTTL(time.Hour)
				p, idle := f.Process(long), f.Process(long)
				for range 2 { // the next one is guarded again
					fault(f)
					err := p.NewMutex("job").TryLock(f.Ctx)
					rig.Only(t, err, guarded...)
					require.ErrorContains(t, err, "Trust")
					report, err := f.Redlock(long).Check(f.Ctx)
					require.ErrorIs(t, err, redlock.ErrNoQuorum)
					require.Contains(t, report.String(), "guarded (all nodes): it "+cause)
					status, err := f.Redlock(long).Inspect(f.Ctx, "job")
					require.NoError(t, err)
					require.Equal(t, redlock.KeyFree, status.Nodes[0].State)
					require.Contains(t, status.String(), "it "+cause)

					waiting := f.Async(f.Ctx, func(ctx context.Context) error { return p.NewMutex("job").Do(ctx, rig.Work(0)) })
					time.Sleep(time.Minute)
					require.NoError(t, f.Redlock().Trust(f.Ctx)) // by a process with a short TTL
					time.Sleep(2 * time.Second)
					requireIn(f, waiting)

					time.Sleep(10 * time.Minute)
					for _, r := range []*redlock.Redlock{idle.Redlock, f.Redlock(long)} {
						require.NoError(t, r.NewMutex("job").TryDo(f.Ctx, rig.Work(0)))
						_, err = r.Check(f.Ctx)
						require.NoError(t, err)
					}
				}
			})
		})
	}
}

func TestTrustNeedsAMajority(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		r := f.Redlock()
		f.Kill(0)
		require.NoError(t, r.Trust(f.Ctx))
		f.Freeze(1)
		rig.Timed(f.Ctx, r.Trust).Is(t, 4*nodeTimeout, redlock.ErrNoQuorum)
		rig.Timed(f.Within(ms), r.Trust).Is(t, ms, context.DeadlineExceeded)
		require.NoError(t, r.Close())
		rig.Only(t, r.Trust(f.Ctx), redlock.ErrClosed)
	})
}

// Each job is in a process of its own, and at another point between two renewals.
func TestJobsSurviveARollingRestart(t *testing.T) {
	for name, c := range map[string]struct {
		nodes, dead int
		down        time.Duration
	}{
		"five, each down 3 s": {5, 0, 3 * time.Second}, "four of five, down 2 s": {5, 1, 2 * time.Second}, "three, down 6 s": {3, 0, 6 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Simulate(t, c.nodes, func(t *testing.T, f *rig.Fleet) {
				var jobs []<-chan rig.Result
				for i := range 10 {
					m := f.Process().Delay(ms).NewMutex("job" + string(rune('a'+i)))
					jobs = append(jobs, f.Async(f.Ctx, func(ctx context.Context) error { return m.Do(ctx, rig.Work(4*ttl)) }))
					time.Sleep(ttl / 30)
				}
				for i := range c.nodes {
					if i < c.dead {
						f.Kill(i)
						continue
					}
					// With appendfsync everysec a node comes back with its keys, like one that was frozen and then replaced.
					f.Freeze(i)
					time.Sleep(c.down)
					f.Nodes.Node(i).Failover()
				}
				for _, job := range jobs {
					assert.NoError(t, (<-job).Err)
				}
			})
		})
	}
}

// A rival could have had its vote between the key's expiry and the restart.
func TestARestartedNodeThatHadMissedATTLOfRenewalsHasNoVote(t *testing.T) {
	rig.SimulateEach(t, 3, map[string]time.Duration{"in time": ttl * 9 / 10, "too late": ttl}, func(t *testing.T, f *rig.Fleet, down time.Duration) {
		p := f.Process()
		m := p.Lock("job")
		f.Kill(0)
		time.Sleep(down / 2)
		require.NoError(t, m.Extend(f.Ctx))
		time.Sleep(down / 2)
		f.Restart(0)
		f.Kill(1)
		rig.Only(t, m.Extend(f.Ctx), redlock.ErrNoQuorum) // it puts the token back
		f.RequireValue("job", m.Token(), 0)
		require.Equal(t, down < ttl, m.Extend(f.Ctx) == nil)
	})
}

func TestAHolderLearnsOfARivalThatTheGuardHasNotStopped(t *testing.T) {
	forEachKind(t, func(t *testing.T, f *rig.Fleet, holder, rival func(*rig.Process) redlock.Locker) {
		m := holder(f.Process())
		require.NoError(t, m.Lock(f.Ctx))
		f.Restart()
		require.NoError(t, rival(f.ColdProcess()).Lock(f.Ctx), "a new process takes that for a first start")
		rig.Timed(f.Ctx, m.Extend).Is(t, 4*nodeTimeout, redlock.ErrLost)
	})
}

func TestAHolderKeepsItsLockThoughARivalsRefusedTokenIsInTheWay(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p, rival := f.Process(), f.Process().Delay(100*ms)
		f.Nodes.Node(0).PauseReplication()
		m := p.Lock("job")
		f.Nodes.Node(0).Failover()
		refused := f.Async(f.Ctx, rival.NewMutex("job").TryLock)
		f.Await("the rival's token is there", func(c *redis.Client) bool { return c.Exists(f.Ctx, "job").Val() == 1 })
		require.NotErrorIs(t, m.Extend(f.Ctx), redlock.ErrLost) // it succeeds only if the token is put back between two asks
		rig.Only(t, (<-refused).Err, guarded...)
		require.NoError(t, m.Extend(f.Ctx))
	})
}

func TestAnErrorIsNoEvidenceThatARecordIsMissing(t *testing.T) {
	faults := map[string]func(*rig.Fleet){
		format.ServerKey("", 0): func(f *rig.Fleet) { f.Nodes.Node(0).Failover() },
		format.FoundersKey(""):  func(f *rig.Fleet) { f.Restart(); f.Set(format.FoundersKey(""), "another") },
	}
	for key, fault := range faults {
		rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
			f.Process()
			fault(f)
			p := f.ColdProcess()
			p.Wires.AfterReplies(func(cmds []redis.Cmder) {
				if reply, ok := cmds[0].(interface{ SetVal(any) }); ok && slices.Contains(cmds[0].Args(), any(key)) {
					reply.SetVal(nil)
					cmds[0].SetErr(rig.ReplyError("ERR upstream failure"))
				}
			})
			require.ErrorIs(t, p.NewMutex("job").TryLock(f.Ctx), redlock.ErrNoQuorum, key)
		})
	}
}

func TestALongLockGetsALongRecordWhileAShortOneIsBeingWritten(t *testing.T) {
	for gap := range 8 {
		rig.Simulate(t, 1, func(_ *testing.T, f *rig.Fleet) {
			p := f.Process().Delay(10 * ms)
			time.Sleep(time.Hour / 2)
			f.Async(f.Ctx, p.NewMutex("short").TryLock)
			time.Sleep(time.Duration(gap) * 5 * ms)
			p.Lock("long", redlock.WithTTL(time.Hour))
			time.Sleep(time.Second)
			f.RequireTTL(format.ServerKey("", 0), time.Hour, 2*time.Hour)
		})
	}
}

func TestASetIsNotNewWhileANodeIsSilent(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		until := f.Process().Lock("job").Until()
		f.Restart(0, 1)
		f.Freeze(2)
		rival := f.Redlock().NewMutex("job")
		rig.Timed(f.Ctx, rival.TryLock).Is(t, 4*nodeTimeout, guarded...)
		rig.Timed(f.Ctx, rival.TryLock).Is(t, 0, guarded...)
		f.Thaw(2)
		require.NoError(t, rival.Lock(f.Ctx))
		require.True(t, time.Now().After(until))
	})
}

func TestALongLockIsGrantedOnASetOfWhichOneNodeCameLate(t *testing.T) {
	for name, used := range map[string]bool{"used before": true, "never used": false} {
		t.Run(name, func(t *testing.T) {
			rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
				f.Restart()
				running := f.ColdProcess()
				if used {
					f.Warm(running.Redlock)
				}
				time.Sleep(70 * time.Second)
				f.Restart(2)
				time.Sleep(10 * time.Minute)
				for _, r := range []*redlock.Redlock{f.Redlock(), running.Redlock} {
					require.NoError(t, r.NewMutex("job", redlock.WithTTL(time.Hour)).TryDo(f.Ctx, rig.Work(0)))
				}
			})
		})
	}
}

func TestAVoteFailsIfTheRecordOfItsServerCannotBeRead(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		f.Process()
		f.Nodes.Node(0).Failover()
		p := f.ColdProcess()
		var voted atomic.Bool
		p.Wires.Intercept(func([]redis.Cmder) error {
			if voted.Swap(true) {
				time.Sleep(2 * time.Second)
			}
			return nil
		})
		rig.Timed(f.Ctx, p.NewMutex("job").TryLock).Is(t, afterPause, redlock.ErrNoQuorum)
		time.Sleep(ttl)
	})
}

// The process has locked while a node was silent, and so has not yet decided who the founders are.
func TestARestartCountsThoughTheFoundersWereUndecided(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		f.Freeze(2)
		running := f.Process()
		time.Sleep(ttl)
		f.Restart()
		rig.Only(t, running.NewMutex("job").TryLock(f.Ctx), guarded...)
	})
}

// The process is idle meanwhile, and then finds the server that it knows.
func TestAFailoverAndBackIsNoticedAfterAPause(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		for range 2 { // a Check is no lock
			time.Sleep(time.Minute / 2)
			_, err := p.Check(f.Ctx)
			require.NoError(t, err)
		}
		f.Set(format.ServerKey("", 0), "another 0 132 0")
		rig.Only(t, p.NewMutex("job").TryLock(f.Ctx), guarded...)
	})
}
