package main

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/test/checker"
	"github.com/redlock/redlock/internal/test/testenv"
)

func firstRounds(seed uint64, kinds []*kind, n int) (rounds [][]fault) {
	for round := range schedule(seed, kinds) {
		if rounds = append(rounds, round); len(rounds) == n {
			break
		}
	}
	return rounds
}

func TestScheduleFollowsFromTheSeed(t *testing.T) {
	kinds := kindsFor(asPromised)
	assert.Equal(t, firstRounds(1, kinds, 100), firstRounds(1, kinds, 100))
	assert.NotEqual(t, firstRounds(1, kinds, 100), firstRounds(2, kinds, 100))
}

func TestScheduleBeginsWithEachKindAlone(t *testing.T) {
	kinds := kindsFor(asPromised)
	var dealt []*kind
	for _, round := range firstRounds(1, kinds, len(kinds)) {
		require.Len(t, round, 1)
		dealt = append(dealt, round[0].kind)
	}
	assert.ElementsMatch(t, kinds, dealt)
}

func TestScheduleLeavesANewProcessAMajorityThatHasNotRestarted(t *testing.T) {
	together := 0
	for _, round := range firstRounds(1, kindsFor(asPromised), 5000) {
		kills, restarted := false, map[int]bool{}
		for _, f := range round {
			kills = kills || f.kind.kills
			for _, n := range f.restarted() {
				restarted[n] = true
			}
		}
		if kills && len(restarted) > 0 && len(round) > 1 {
			together++
			require.LessOrEqual(t, len(restarted), minority, round)
		}
	}
	assert.Positive(t, together)
}

// runOnServers returns a run with real servers, whose clients have all had a hold.
func runOnServers(t *testing.T, count int) *run {
	r := &run{abort: func(err error) { t.Error(err) }}
	for range count {
		pair, _ := testenv.Replicated(t)
		admin := pair.NewClient()
		t.Cleanup(func() { _ = admin.Close() })
		r.nodes, r.admin = append(r.nodes, pair), append(r.admin, admin)
	}
	for slot := range r.slots {
		r.slots[slot].Store(&process{})
		r.slots[slot].Load().hasHeld.Store(true)
	}
	return r
}

func TestRoundWaitsForTheRecordOfTheFounders(t *testing.T) {
	ctx, r := t.Context(), runOnServers(t, nodeCount)
	may := func(name string) bool { return r.mayInject(ctx, []fault{injected(t, name, 0, 0).fault}) }
	assert.False(t, may("kill a client"), "no node has the record")
	assert.True(t, may("restart a majority empty"), "no process is new")

	locks, err := redlock.New(r.admin, redlock.WithNodeTimeout(5*time.Second))
	require.NoError(t, err)
	require.NoError(t, locks.NewMutex("red").Lock(ctx))
	require.True(t, await(ctx, patience, func() bool { return len(r.blankNodes(ctx)) == 0 }))
	require.NoError(t, locks.Close())
	r.slots[1].Load().hasHeld.Store(false)
	assert.False(t, may("restart a majority empty"))
	assert.True(t, may("restart a node empty"))

	require.True(t, r.restart(ctx, []int{3, 4}, 0))
	assert.True(t, may("kill a client"))
	assert.False(t, may("restart a node empty"), "it would be the third with no record")
}

func TestNodeRestartsFromASnapshotAndThenEmpty(t *testing.T) {
	ctx, r := t.Context(), runOnServers(t, 1)
	node, f := r.admin[0], injected(t, "restart a node empty", 0, 0).fault
	require.NoError(t, node.Set(ctx, "older", 1, 0).Err())
	require.True(t, fromSnapshots(func(r *run, ctx context.Context, f fault) bool {
		require.NoError(t, node.Set(ctx, "newer", 1, 0).Err())
		return f.kind.inject(r, ctx, f)
	})(r, ctx, f))
	assert.Equal(t, []string{"older"}, node.Keys(ctx, "*").Val())

	require.True(t, f.kind.inject(r, ctx, f))
	keys, err := node.Keys(ctx, "*").Result()
	require.NoError(t, err)
	assert.Empty(t, keys)
}

func TestScheduleLeavesANodeThatFailsOverAlone(t *testing.T) {
	together := 0
	for _, round := range firstRounds(1, kindsFor(asPromised), 5000) {
		failedOver, restarts := []int{}, map[int]int{}
		for _, f := range round {
			failedOver = append(failedOver, f.failedOver()...)
			for _, n := range f.restarted() {
				restarts[n]++
			}
		}
		for _, n := range failedOver {
			require.Equal(t, 1, restarts[n], round)
		}
		if len(failedOver) > 0 && len(restarts) > len(failedOver) {
			together++
		}
	}
	assert.Positive(t, together, "other nodes may restart meanwhile")
}

func TestFailoverPromotesAnOldReplicaThatLacksTheNewestWrites(t *testing.T) {
	ctx, r := t.Context(), runOnServers(t, 1)
	admin, f := r.admin[0], injected(t, "fail a node over", 0, 0).fault
	require.NoError(t, admin.Set(ctx, serverKey, 1, 0).Err())
	require.True(t, losingWrites(func(r *run, ctx context.Context, f fault) bool {
		require.NoError(t, admin.Set(ctx, "newer", 1, 0).Err())
		return r.failOver(ctx, f.failedOver(), 0)
	})(r, ctx, f))
	assert.Equal(t, []string{serverKey}, admin.Keys(ctx, "*").Val())
	assert.Greater(t, time.Duration(node.ParseInfo(admin.Info(ctx, "server").Result()).Uptime)*time.Second, guardTime)
}

func TestEachTermIsAHoldOfItsOwn(t *testing.T) {
	locks, err := redlock.New(runOnServers(t, 1).admin)
	require.NoError(t, err)
	defer locks.Close()
	p := &process{run: &run{history: newHistory(asPromised)}, open: map[int32]int{}}
	c := &client{locks: locks, clock: clock{time.Now()}, outbox: newOutbox()}
	go c.outbox.run(func(messages []Message) (reply Reply) {
		assert.NoError(t, p.Exchange(messages, &reply))
		return reply
	})
	defer close(c.outbox.wanted)
	lock := c.newTenure(checker.Hold{Target: checker.Target{Kind: checker.Single, Span: 1}})
	lock.begin()
	lock.record(func(h *checker.Hold) { h.Fence = 7 })
	lock.end()
	lock.begin()
	lock.end()
	holds := p.run.history.holds
	require.Len(t, holds, 2)
	assert.GreaterOrEqual(t, holds[1].Acquired, holds[0].Released)
	assert.Zero(t, holds[1].Fence)
}

func TestClocksOfOneEpochAgree(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux")
	}
	epoch, err := systemTime()
	require.NoError(t, err)
	a, err := newClock(epoch)
	require.NoError(t, err)
	time.Sleep(time.Millisecond)
	b, err := newClock(epoch)
	require.NoError(t, err)
	now := time.Now()
	assert.InDelta(t, a.at(now), b.at(now), float64(10*time.Microsecond))
}

func TestWrongErrorsAreNotExpected(t *testing.T) {
	for method, err := range map[string]error{
		"Lock": redlock.ErrTaken, "TryLock": context.DeadlineExceeded, "Unlock": redlock.ErrNotHeld, "Do": errors.New("other"),
		"TryDo": context.DeadlineExceeded, "Handoff": redlock.ErrNoQuorum, "Adopt": redlock.ErrTaken,
		"Lead": redlock.ErrNoQuorum, "Revoke": redlock.ErrLost, "Extend": redlock.ErrInvalid,
	} {
		_, expected := outcome(method, err)
		assert.False(t, expected, "%s: %v", method, err)
	}
}

func TestLeftovers(t *testing.T) {
	ctx := t.Context()
	nodes := testenv.Clients(t, testenv.Addrs(testenv.Servers(t, 1)))
	set := func(key string, expiry time.Duration) { require.NoError(t, nodes[0].Set(ctx, key, 1, expiry).Err()) }
	set(companion("red", "fence"), time.Hour)
	set(companion("red", "adopted:0123"), time.Hour)
	set(foundersKey, 31*24*time.Hour)
	set(serverKey, time.Hour)
	require.Len(t, leftovers(ctx, nodes, true, 0), 2)
	set(foundersKey, 30*24*time.Hour)
	set(serverKey, 2*time.Minute)
	require.Empty(t, leftovers(ctx, nodes, true, 0))

	locks := []string{"red", companion("red", "readers"), companion("red", "slot:1")}
	waiters := []string{companion("red", "queue"), companion("red", "slots"), companion("red", "writer")}
	for _, key := range slices.Concat(locks, waiters) {
		set(key, time.Hour)
	}
	set(companion("blue", "fence"), 0)
	set(companion("blue", "adopted:0123"), 2*time.Hour)
	assert.Len(t, leftovers(ctx, nodes, false, 0), 8)
	assert.Positive(t, nodes[0].PTTL(ctx, "red").Val(), "after a stall, a lock's key may expire")
	assert.Len(t, leftovers(ctx, nodes, true, 0), 8)
	for _, key := range locks {
		assert.Negative(t, nodes[0].PTTL(ctx, key).Val(), "%s must not get away by expiring", key)
	}
	for _, key := range waiters {
		assert.Positive(t, nodes[0].PTTL(ctx, key).Val(), "%s may expire", key)
	}
}

// The watch reads the stored format by itself, so it could go blind without a word.
func TestWatchSeesTheTokenOfEachKind(t *testing.T) {
	nodes := testenv.Clients(t, testenv.Addrs(testenv.Servers(t, 1)))
	locks, err := redlock.New(nodes, redlock.WithTTL(time.Hour), redlock.WithNodeTimeout(patience))
	require.NoError(t, err)
	defer locks.Close()
	c := &client{locks: locks}
	r := &run{clock: clock{time.Now()}, history: newHistory(asPromised), kept: map[checker.ID]*keptHold{}}
	follow := func(target checker.Target) *tenure {
		lock := c.newTenure(checker.Hold{Target: target, Kept: true, Until: time.Hour})
		r.follow(lock.hold)
		return lock
	}
	for _, target := range []checker.Target{
		{Kind: checker.Single, Name: 0, Span: 1}, {Kind: checker.Multi, Name: 1, Span: 3},
		{Kind: checker.Reader, Name: 4, Span: 1}, {Kind: checker.Permit, Name: 0, Span: 1},
	} {
		holder, other := follow(target), follow(target)
		require.True(t, await(t.Context(), patience, func() bool { return holder.Lock(t.Context()) == nil }))
		r.look(t.Context(), 0, nodes[0])
		assert.Len(t, r.kept[holder.hold.ID].seen[0], 1, target)
		assert.Empty(t, r.kept[other.hold.ID].seen[0], target)
	}
	assert.Len(t, r.history.nodePulses[0], 4)

	require.NoError(t, locks.Revoke(t.Context(), "lock-0"))
	r.look(t.Context(), 0, nodes[0])
	assert.Len(t, r.kept[checker.ID{Serial: 1}].seen[0], 4, "a marker is no token")
}

// The skew spells out the counter's key too.
func TestSkewPutsFencesAhead(t *testing.T) {
	nodes := testenv.Clients(t, testenv.Addrs(testenv.Servers(t, 1)))
	locks, err := redlock.New(nodes, redlock.WithTTL(time.Hour), redlock.WithNodeTimeout(patience))
	require.NoError(t, err)
	defer locks.Close()
	go skewFences(t.Context(), nodes[0])
	m := locks.NewMutex(lockName(1))
	assert.True(t, await(t.Context(), patience, func() bool {
		require.NoError(t, m.Lock(t.Context()))
		fence, err := m.Fence(t.Context())
		require.NoError(t, errors.Join(err, m.Unlock(t.Context())))
		return fence > time.Now().UnixMicro()
	}))
}

func TestOutboxReturnsOnlyWhatIsOnRecord(t *testing.T) {
	o := newOutbox()
	var record []Message
	o.post(Message{Beat: 1})
	o.post(Message{Beat: 2})
	go o.run(func(messages []Message) Reply {
		record = append(record, messages...)
		return Reply{Readings: map[int]Reading{2: {Accepted: true}}}
	})
	defer close(o.wanted)
	assert.True(t, o.send(Message{Beat: 3}).Accepted)
	assert.Equal(t, []Message{{Beat: 1}, {Beat: 2}, {Beat: 3}}, record)
}

func TestLibraryGoroutines(t *testing.T) {
	locks, err := redlock.New(testenv.Clients(t, testenv.Addrs(testenv.Servers(t, 1))),
		redlock.WithTTL(time.Hour), redlock.WithNodeTimeout(patience))
	require.NoError(t, err)
	require.NoError(t, locks.NewMutex("red").Lock(t.Context()))
	go func() { _ = locks.NewMutex("red").Lock(t.Context()) }()
	assert.True(t, await(t.Context(), patience, func() bool { return len(checker.LibraryGoroutines()) > 0 }))
	require.NoError(t, locks.Close())
	assert.True(t, await(t.Context(), patience, func() bool { return len(checker.LibraryGoroutines()) == 0 }))
}
