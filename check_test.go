package redlock_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/redlocktest"
)

// What only a real server can show is tested in internal/test/compat.

// newChecker returns a Redlock whose restart guard and node timeout outlast any test.
func newChecker[C redis.UniversalClient](t *testing.T, clients []C, opts ...redlock.Option) *redlock.Redlock {
	t.Helper()
	return rig.Open(t, clients, append(rig.Unhurried(redlock.WithRestartGuard(2*rig.Forever)), opts...)...)
}

func problemKinds(problems []redlock.Problem) (kinds []redlock.ProblemKind) {
	for _, p := range problems {
		kinds = append(kinds, p.Kind)
	}
	return kinds
}

func TestCheckCountsNodes(t *testing.T) {
	nodes := redlocktest.New(t, 5)
	for n, want := range map[int][]redlock.ProblemKind{
		1: {redlock.ProblemFewNodes},
		2: {redlock.ProblemFewNodes, redlock.ProblemEvenNodes},
		3: nil,
		4: {redlock.ProblemEvenNodes},
		5: nil,
	} {
		clients := nodes.Clients()[:n]
		report, err := newChecker(t, clients).Check(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, problemKinds(report.Problems))
		require.Len(t, report.Nodes, n)
		for i, node := range report.Nodes {
			assert.Equal(t, nodes.Node(i).Addr(), node.Addr)
			assert.True(t, node.Usable)
			assert.Empty(t, node.Problems)
			assert.Equal(t, "miniredis", node.Version)
			assert.Empty(t, clients[i].Keys(t.Context(), "*").Val())
		}
	}
}

func TestCheckNeedsAUsableMajority(t *testing.T) {
	t.Parallel()
	nodes := redlocktest.New(t, 3)
	r := newChecker(t, nodes.Clients())
	nodes.Node(1).Restart()
	_, err := r.Check(t.Context())
	require.NoError(t, err)

	nodes.Node(0).Stop()
	report, err := r.Check(t.Context())
	require.ErrorIs(t, err, redlock.ErrNoQuorum)
	assert.Equal(t, []redlock.ProblemKind{redlock.ProblemUnreachable}, problemKinds(report.Nodes[0].Problems))
	assert.Equal(t, []redlock.ProblemKind{redlock.ProblemGuarded}, problemKinds(report.Nodes[1].Problems))
	failure, ok := errors.AsType[*redlock.Error](err)
	require.True(t, ok)
	assert.Equal(t, "check", failure.Op)
	require.Len(t, failure.Nodes, 3)
	for i, want := range []redlock.Outcome{redlock.OutcomeFailed, redlock.OutcomeNoVote, redlock.OutcomeAgreed} {
		assert.Equal(t, want, failure.Nodes[i].Outcome)
		assert.Equal(t, want == redlock.OutcomeAgreed, failure.Nodes[i].Err == nil)
		assert.Equal(t, want == redlock.OutcomeAgreed, report.Nodes[i].Usable)
	}
}

// frozenChecker returns a Redlock on a node for which go-redis would wait for ever.
// The channel closes when the Redlock first uses it.
func frozenChecker(t *testing.T, opts ...redlock.Option) (*redlock.Redlock, <-chan struct{}) {
	t.Helper()
	node := redlocktest.New(t, 1).Node(0)
	node.Freeze()
	used, use := context.WithCancel(t.Context())
	client := redis.NewClient(&redis.Options{
		Addr: node.Addr(), ReadTimeout: -1,
		CredentialsProvider: func() (string, string) { use(); return "", "" },
	})
	t.Cleanup(func() { _ = client.Close() })
	return newChecker(t, []*redis.Client{client}, opts...), used.Done()
}

func TestCheckGivesUpOnAFrozenNode(t *testing.T) {
	t.Parallel()
	r, _ := frozenChecker(t, redlock.WithNodeTimeout(10*time.Millisecond))
	report, err := r.Check(t.Context())
	require.ErrorIs(t, err, redlock.ErrNoQuorum)
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
	assert.Equal(t, []redlock.ProblemKind{redlock.ProblemUnreachable}, problemKinds(report.Nodes[0].Problems))
}

func TestCheckNeedsAContext(t *testing.T) {
	var none context.Context
	_, err := newChecker(t, redlocktest.New(t, 1).Clients()).Check(none)
	require.ErrorIs(t, err, redlock.ErrInvalid)
}

// subscribeSpy is a client that tells when Check has read its node's settings, since
// the subscription comes after them.
type subscribeSpy struct {
	*redis.Client
	subscribing func()
}

func (c subscribeSpy) Subscribe(ctx context.Context, channels ...string) *redis.PubSub {
	c.subscribing()
	return c.Client.Subscribe(ctx, channels...)
}

func TestCheckReportsWhatItHasWhenItsContextEnds(t *testing.T) {
	nodes := redlocktest.New(t, 3)
	nodes.Node(2).Freeze()
	var healthy sync.WaitGroup
	healthy.Add(2)
	var clients []*subscribeSpy
	for _, c := range nodes.Clients() {
		clients = append(clients, &subscribeSpy{c, healthy.Done})
	}
	ctx, cancel := context.WithCancel(t.Context())
	go func() { healthy.Wait(); cancel() }()

	report, err := newChecker(t, clients).Check(ctx)
	require.ErrorIs(t, err, context.Canceled)
	require.Len(t, report.Nodes, 3)
	for _, n := range report.Nodes[:2] {
		assert.True(t, n.Usable)
		assert.Equal(t, "miniredis", n.Version)
	}
	assert.False(t, report.Nodes[2].Usable)
	assert.Equal(t, []redlock.ProblemKind{redlock.ProblemUnreachable}, problemKinds(report.Nodes[2].Problems))
	failure, ok := errors.AsType[*redlock.Error](err)
	require.True(t, ok)
	assert.Equal(t, redlock.OutcomePending, failure.Nodes[2].Outcome)
}

func TestCheckNamesAClientOfUnknownType(t *testing.T) {
	clients := redlocktest.New(t, 2).Clients()
	opaque := struct{ redis.UniversalClient }{clients[0]}
	transparent := struct{ *redis.Client }{clients[1]}
	report, err := newChecker(t, []redis.UniversalClient{opaque, transparent}).Check(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []redlock.ProblemKind{redlock.ProblemUnknown}, problemKinds(report.Nodes[0].Problems))
	assert.Empty(t, report.Nodes[1].Problems)
}

// pipelineStub is a hook that runs in place of every pipeline.
type pipelineStub redis.ProcessPipelineHook

func (pipelineStub) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (pipelineStub) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (s pipelineStub) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return redis.ProcessPipelineHook(s)
}

func TestCheckSurvivesBrokenHooks(t *testing.T) {
	clients := redlocktest.New(t, 5).Clients()
	clients[0].AddHook(pipelineStub(func(context.Context, []redis.Cmder) error { panic("broken hook") }))
	clients[1].AddHook(pipelineStub(func(context.Context, []redis.Cmder) error { return errors.New("broken hook") }))
	report, err := newChecker(t, clients).Check(t.Context())
	require.NoError(t, err)
	for _, n := range report.Nodes[:2] {
		assert.False(t, n.Usable)
		require.Len(t, n.Problems, 1)
		assert.Contains(t, n.Problems[0].Message, "broken hook")
	}
}

func TestCheckTakesNoServersWithARunIDOfZeroForDuplicates(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		p := f.ColdProcess()
		p.Wires.AfterReplies(func(cmds []redis.Cmder) {
			for _, c := range cmds {
				if c.Name() == "info" {
					c.(interface{ SetVal(any) }).SetVal("run_id:0\r\nrole:master\r\n")
				}
			}
		})
		report, err := p.Check(f.Ctx)
		require.NoError(t, err)
		for _, n := range report.Nodes {
			assert.NotContains(t, problemKinds(n.Problems), redlock.ProblemDuplicate)
			assert.Contains(t, problemKinds(n.Problems), redlock.ProblemUnknown)
		}
	})
}

func TestCheckEndsWithClose(t *testing.T) {
	r, used := frozenChecker(t)
	go func() { <-used; _ = r.Close() }()
	for range 2 { // during Close, and after it
		report, err := r.Check(t.Context())
		require.ErrorIs(t, err, redlock.ErrClosed)
		assert.Equal(t, "no nodes were checked", report.String())
	}
}

func TestReportPrintsEachProblemOnce(t *testing.T) {
	evicts := redlock.Problem{Kind: redlock.ProblemEviction, Message: "stop evicting"}
	report := redlock.Report{
		Nodes: []redlock.NodeReport{
			{Addr: "a:1", Usable: true, RoundTrip: 250 * time.Microsecond, Version: "7.0.15", Problems: []redlock.Problem{evicts}},
			{Addr: "b:1", Usable: true, RoundTrip: time.Millisecond, Problems: []redlock.Problem{evicts}},
			{Addr: "c:1", Usable: true, RoundTrip: time.Millisecond, Version: "Valkey 9.1.0"},
			{Addr: "d:1", Problems: []redlock.Problem{{Kind: redlock.ProblemUnreachable, Message: "start it"}}},
		},
		Problems: []redlock.Problem{{Kind: redlock.ProblemEvenNodes, Message: "add one"}},
	}
	assert.Equal(t, `3 of 4 nodes usable, 3 needed
NODE  USABLE  ROUND TRIP  VERSION       PROBLEMS
a:1   yes     0.25 ms     7.0.15        eviction
b:1   yes     1.00 ms     -             eviction
c:1   yes     1.00 ms     Valkey 9.1.0  -
d:1   no      -           -             unreachable
eviction (a:1, b:1): stop evicting
unreachable (d:1): start it
even_nodes: add one`, report.String())
}
