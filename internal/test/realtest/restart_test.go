package realtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/testenv"
)

// Most of these tests also run in fake time, where they can wait for a guard to end.

// inEachAge runs test on a set of nodes that is a moment old, and on one that is a year old.
func inEachAge(t *testing.T, n int, test func(*testing.T, *rig.Fleet)) {
	t.Parallel()
	t.Run("new", func(t *testing.T) { onNewNodes(t, n, test) })
	t.Run("old", func(t *testing.T) { onOldNodes(t, n, test) })
}

func onNewNodes(t *testing.T, n int, test func(*testing.T, *rig.Fleet)) {
	rig.Both(t, n, func(t *testing.T, f *rig.Fleet) {
		if f.Nodes != nil {
			f.Restart()
		}
		test(t, f)
	})
}

func onOldNodes(t *testing.T, n int, test func(*testing.T, *rig.Fleet)) {
	rig.Both(t, n, func(t *testing.T, f *rig.Fleet) {
		f.Age()
		test(t, f)
	})
}

// holdEachKind takes a lock of each kind on the nodes that p reaches, and returns the first end of a validity.
func holdEachKind(p *rig.Process) time.Time {
	f := p.Fleet
	until := held(f, p.NewMutex("mutex")).Until()
	held(f, p.NewMultiMutex([]string{"one", "other"}))
	held(f, p.NewReadMutex("read"))
	held(f, p.NewPermit("permit", 1))
	f.Delivered(p.Redlock, "mutex", "one", "other", "read", "permit")
	return until
}

// rivalsOfEachKind returns the locks that those of holdEachKind exclude.
func rivalsOfEachKind(p *rig.Process) []redlock.Locker {
	return []redlock.Locker{p.NewMutex("mutex"), p.NewMultiMutex([]string{"other"}), p.NewMutex("read"), p.NewPermit("permit", 1)}
}

// requireKeptOut checks that each process is refused with want, in turn, and that only the
// guard refuses them. In fake time, they then get in after until.
func requireKeptOut(t *testing.T, until time.Time, want []error, unguarded *rig.Process, processes ...*rig.Process) {
	t.Helper()
	f := unguarded.Fleet
	for _, p := range processes {
		for _, m := range rivalsOfEachKind(p) {
			rig.Only(t, m.TryLock(f.Ctx), want...)
		}
	}
	for _, m := range rivalsOfEachKind(unguarded) {
		require.NoError(t, m.Do(f.Ctx, rig.Work(0)))
	}
	require.True(t, time.Now().Before(until), "two holders without the guard, or the test proves nothing")
	if f.Nodes == nil {
		return
	}
	rig.Together(len(processes), func(i int) {
		for _, m := range rivalsOfEachKind(processes[i]) {
			assert.NoError(t, m.Do(f.Ctx, rig.Work(0)))
			assert.WithinRange(t, time.Now(), until, until.Add(4*time.Second))
		}
	})
}

var (
	asTaken   = []error{redlock.ErrTaken}
	asGuarded = []error{redlock.ErrGuarded, redlock.ErrNoQuorum}
	noGuard   = redlock.WithoutRestartGuard()
)

// In these tests a running rival has used the nodes before the restart, and a new one has not.
// The new one tries first, so that it learns nothing from the other.

func TestOneRestartUnderAHoldOnThreeOfFive(t *testing.T) {
	inEachAge(t, 5, func(t *testing.T, f *rig.Fleet) {
		running := f.Process()
		until := holdEachKind(f.ColdProcess().Reach(0, 1, 2))
		f.Restart(2)
		requireKeptOut(t, until, asTaken, f.ColdProcess(noGuard), f.ColdProcess(), running)
	})
}

func TestARestartFromASnapshotUnderAHoldOnThreeOfFive(t *testing.T) {
	f := rig.Real(t, 5)
	running := f.Process()
	f.Run("save", 2)
	until := holdEachKind(f.ColdProcess().Reach(0, 1, 2))
	f.Restart(2)
	requireKeptOut(t, until, asTaken, f.ColdProcess(noGuard), f.ColdProcess(), running)
}

func TestARivalThatSharesOnlyTheRestartedNodeWithTheHolder(t *testing.T) {
	onOldNodes(t, 5, func(t *testing.T, f *rig.Fleet) {
		until := holdEachKind(f.ColdProcess().Reach(0, 1, 2))
		f.Restart(2)
		requireKeptOut(t, until, asGuarded, f.ColdProcess(noGuard).Reach(2, 3, 4), f.ColdProcess().Reach(2, 3, 4))
	})
}

func TestAMajorityRestartsUnderAHold(t *testing.T) {
	t.Parallel()
	for n, majority := range map[int][]int{3: {0, 1}, 5: {0, 1, 2}} {
		t.Run(fmt.Sprint("of ", n), func(t *testing.T) {
			inEachAge(t, n, func(t *testing.T, f *rig.Fleet) {
				running := f.Process()
				until := holdEachKind(f.ColdProcess())
				f.Restart(majority...)
				// The nodes that stayed up answer last, so the guard must wait for them.
				fresh := f.ColdProcess().Delay(20*time.Millisecond).Delay(0, majority...)
				requireKeptOut(t, until, asGuarded, f.ColdProcess(noGuard), fresh, running)
			})
		})
	}
}

// Here the running rival tries first. Until it has, the new one would see a first start.
func TestEveryNodeRestartsUnderAHold(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 5} {
		t.Run(fmt.Sprint("of ", n), func(t *testing.T) {
			inEachAge(t, n, func(t *testing.T, f *rig.Fleet) {
				running := f.Process()
				until := holdEachKind(f.ColdProcess())
				f.Restart()
				requireKeptOut(t, until, asGuarded, f.ColdProcess(noGuard), running, f.ColdProcess())
			})
		})
	}
}

func TestALoneNodeThatHasLoadedKeysIsNotNew(t *testing.T) {
	t.Parallel()
	for name, life := range map[string]time.Duration{"that it keeps": rig.Forever, "that have expired": 300 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			f := rig.Real(t, 1)
			if !strings.Contains(f.Admin[0].Info(f.Ctx, "persistence").Val(), "rdb_last_load_keys_loaded") {
				t.Skip("Redis shows the loaded keys from version 7")
			}
			f.Age()
			until := holdEachKind(f.ColdProcess())
			// The snapshot has only other data. In one pipeline, that cannot expire before it is saved.
			_, err := f.Admin[0].Pipelined(f.Ctx, func(p redis.Pipeliner) error {
				return errors.Join(p.FlushAll(f.Ctx).Err(), p.Set(f.Ctx, "data", "1", life).Err(), p.Save(f.Ctx).Err())
			})
			require.NoError(t, err)
			if life != rig.Forever {
				f.AwaitValue("data", "")
			}
			f.Restart()
			requireKeptOut(t, until, asGuarded, f.ColdProcess(noGuard), f.ColdProcess())
		})
	}
}

// works takes a free lock through TryLock, Extend and Unlock. In fake time, those must take no time.
func works(f *rig.Fleet, m redlock.Locker) {
	f.T.Helper()
	for _, call := range []func(context.Context) error{m.TryLock, m.Extend, m.Unlock} {
		result := rig.Timed(f.Ctx, call)
		assert.NoError(f.T, result.Err)
		assert.True(f.T, f.Nodes == nil || result.Took == 0, "it took %v", result.Took)
	}
}

func TestNewNodesVoteAtOnce(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 3, 5} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			onNewNodes(t, n, func(_ *testing.T, f *rig.Fleet) {
				var first []redlock.Locker
				for i := range 8 {
					first = append(first, f.Redlock().NewMutex(fmt.Sprint("job-", i)))
				}
				rig.Together(len(first), func(i int) { works(f, first[i]) })
				works(f, f.Redlock(redlock.WithTTL(5*rig.Forever)).NewMutex("later"))
			})
		})
	}
}

func TestNewNodesVoteAtOnceWhateverTheirKeys(t *testing.T) {
	onNewNodes(t, 5, func(_ *testing.T, f *rig.Fleet) {
		f.Set("job", "other", 0, 1)
		running := f.Redlock()
		works(f, running.NewMutex("job"))
		f.Run("flushall")
		works(f, f.Redlock().NewMutex("new"))
		works(f, running.NewMutex("running"))
	})
}

func TestOldNodesDoNotWaitForOneThatIsFrozen(t *testing.T) {
	onOldNodes(t, 5, func(_ *testing.T, f *rig.Fleet) {
		f.Freeze(0)
		works(f, f.Redlock().NewMutex("job"))
	})
}

func TestARestartedMinorityFailsNoCall(t *testing.T) {
	inEachAge(t, 5, func(_ *testing.T, f *rig.Fleet) {
		running := f.Process()
		m := f.LockEverywhere(running.Redlock, "held")
		f.Restart(0, 1)
		works(f, f.Redlock().NewMutex("new"))
		works(f, running.NewMutex("running"))
		require.NoError(f.T, errors.Join(m.Extend(f.Ctx), m.Unlock(f.Ctx)))
	})
}

func TestAHoldSurvivesTheRestartOfALoneNodeThatSavedIt(t *testing.T) {
	f := rig.Real(t, 1)
	r := f.Redlock()
	m := f.Lock(r, "job")
	job := m.KeepAlive(f.Ctx)
	f.Run("save")
	f.Restart()
	require.NoError(t, m.Extend(f.Ctx))
	fenceOf(f, m)
	require.NoError(t, job.Err())
	rig.Only(t, r.NewMutex("free").TryLock(f.Ctx), asGuarded...) // to acquire, all nodes are not enough
}

// Its settings prove nothing about the data that it had before.
func TestANodeThatSyncsEveryWriteIsGuardedToo(t *testing.T) {
	f := rig.Real(t, 3, "--appendonly", "yes", "--appendfsync", "always")
	running := f.Process()
	f.Restart()
	rig.Only(t, f.Redlock().NewMutex("new").TryLock(f.Ctx), asGuarded...)
	rig.Only(t, running.NewMutex("running").TryLock(f.Ctx), asGuarded...)
}

func TestCheckAgreesWithTheDefaultGuard(t *testing.T) {
	inEachAge(t, 3, func(t *testing.T, f *rig.Fleet) {
		requireGuarded := func(r *redlock.Redlock, want ...bool) error {
			t.Helper()
			report, err := r.Check(f.Ctx)
			for i, n := range report.Nodes {
				isGuarded := func(p redlock.Problem) bool { return p.Kind == redlock.ProblemGuarded }
				require.Equal(t, want[i], slices.ContainsFunc(n.Problems, isGuarded), report)
				require.Equal(t, !want[i], n.Usable, report)
			}
			return err
		}
		require.NoError(t, requireGuarded(f.Redlock(), false, false, false))
		require.Zero(t, f.Admin[0].DBSize(f.Ctx).Val(), "Check writes nothing")

		running := f.Process().Redlock
		f.Restart(0)
		require.NoError(t, requireGuarded(f.Redlock(), true, false, false))
		f.Restart(1)
		require.ErrorIs(t, requireGuarded(f.Redlock(), true, true, false), redlock.ErrNoQuorum)
		f.Restart(2)
		require.ErrorIs(t, requireGuarded(running, true, true, true), redlock.ErrNoQuorum)
	})
}

func TestPlainMiniredisVotesAtOnce(t *testing.T) {
	t.Parallel()
	clients := testenv.NewClients([]string{miniredis.RunT(t).Addr()})
	m, ctx := rig.Open(t, clients, rig.Unhurried()...).NewMutex("job"), rig.Context(t)
	require.NoError(t, errors.Join(m.TryLock(ctx), m.Extend(ctx), m.Unlock(ctx)))
}

func TestARecordThatANodeRefusedIsWrittenLater(t *testing.T) {
	f := rig.Real(t, 1)
	r := f.Redlock()
	m := f.Lock(r, "job")
	f.Restart()
	f.Run("config set maxmemory 1")
	rig.Eventually(t, "the node answers", func() bool { return r.Ping(f.Ctx) == nil })
	require.ErrorContains(t, m.Extend(f.Ctx), "restarted too recently")
	f.Run("config set maxmemory 0")
	rig.Only(t, r.NewMutex("other").TryLock(f.Ctx), redlock.ErrGuarded, redlock.ErrNoQuorum)
	rig.Only(t, f.Redlock().NewMutex("new").TryLock(f.Ctx), redlock.ErrGuarded, redlock.ErrNoQuorum)
}
