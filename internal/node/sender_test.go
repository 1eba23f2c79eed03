package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/quorum"
)

const timeout = time.Second

var errRefused = &net.OpError{Op: "dial", Err: errors.New("refused")}

// server stands in for a client and its server. It logs the last argument of each
// command that it runs.
type server struct {
	redis.UniversalClient
	mu        sync.Mutex
	roundTrip func() time.Duration
	err       error
	ran       []string
	pipelines int
	pings     atomic.Int64
}

func (s *server) set(roundTrip time.Duration, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.roundTrip, s.err = func() time.Duration { return roundTrip }, err
}

func (s *server) log() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ran
}

func (s *server) Pipeline() redis.Pipeliner { return &batch{server: s} }

func (s *server) PoolStats() *redis.PoolStats { return &redis.PoolStats{} }

type batch struct {
	redis.Pipeliner
	server *server
	cmds   []redis.Cmder
}

func (p *batch) BatchProcess(_ context.Context, cmds ...redis.Cmder) error {
	p.cmds = cmds
	return nil
}

func (p *batch) Exec(context.Context) ([]redis.Cmder, error) {
	s := p.server
	if p.cmds[0].Name() == "ping" {
		s.pings.Add(1)
	}
	s.mu.Lock()
	delay := s.roundTrip()
	s.mu.Unlock()
	time.Sleep(delay)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pipelines++
	if s.err != nil {
		return p.cmds, s.err // like a hook, it marks no command
	}
	var err error
	for _, cmd := range p.cmds {
		switch args := cmd.Args(); args[0] {
		case "evalsha":
			err = redis.ErrNoScript
			cmd.SetErr(err)
			continue
		case "ping":
		default:
			s.ran = append(s.ran, args[len(args)-1].(string))
		}
		cmd.(*once).SetVal("OK")
	}
	return p.cmds, err
}

// run gives test one node with a round trip of 1 ms, and checks that it comes to rest.
func run(t *testing.T, test func(*testing.T, *Group, *server)) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{}
		s.set(time.Millisecond, nil)
		g, err := NewGroup(t.Context(), []redis.UniversalClient{s}, timeout, func(string, error) {})
		require.NoError(t, err)
		test(t, g, s)
		s.set(time.Millisecond, nil)
		time.Sleep(time.Hour)
		synctest.Wait()
		require.False(t, hasWork(g))
		require.False(t, g.nodes[0].only.ticking)
	})
}

func hasWork(g *Group) bool {
	s := g.nodes[0].only
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hasWork() || len(s.unsent) > 0
}

// echo returns an Op, and the channel on which its first reply arrives.
func echo(key, text string, change ...func(*Op)) (Op, chan Reply) {
	replies := make(chan Reply, 1)
	op := Op{Command: Command{Args: []any{"echo", text}}, Key: key, Timeout: timeout, Rule: quorum.Reach}
	op.Read = func(r Reply) quorum.Answer {
		select {
		case replies <- r:
		default:
		}
		return quorum.Answer{Vote: quorum.Yes}
	}
	for _, c := range change {
		c(&op)
	}
	return op, replies
}

// send is refused by a node in trouble, as if the other nodes were a majority.
func send(g *Group, key, text string, change ...func(*Op)) chan Reply {
	op, replies := echo(key, text, change...)
	newRound(g, op, ask).sendTo(0, &request{}, false, time.Now())
	return replies
}

// insist waits for a node in trouble, since it is the only one.
func insist(g *Group, key string) chan Reply {
	op, replies := echo(key, "insists")
	g.Ask(op)
	return replies
}

func sendPair(g *Group, key string) {
	writes := g.NewWrites(time.Hour)
	linked := func(op *Op) { op.Writes = &writes }
	do, _ := echo(key, "do", linked)
	g.Create(do)
	synctest.Wait()
	undo, _ := echo(key, "undo", linked)
	newRound(g, undo, cleanup).sendTo(0, &request{}, false, time.Now())
}

func TestOrderPerKey(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		delays, random := rand.New(rand.NewPCG(1, 1)), rand.New(rand.NewPCG(2, 2))
		s.roundTrip = func() time.Duration { return time.Duration(delays.IntN(20)) * time.Millisecond }
		want, got := map[byte][]string{}, map[byte][]string{}
		for i := range 2000 {
			text := fmt.Sprint(random.IntN(10), " ", i)
			want[text[0]] = append(want[text[0]], text)
			send(g, text[:1], text)
			time.Sleep(time.Duration(random.IntN(2)) * time.Millisecond)
		}
		time.Sleep(timeout)
		for _, text := range s.log() {
			got[text[0]] = append(got[text[0]], text)
		}
		require.Equal(t, want, got)
		require.Less(t, s.pipelines, 2000*2/3, "commands share pipelines")
	})
}

func TestAFarNodeCostsOneRoundTrip(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		s.set(20*time.Millisecond, nil)
		for i := range 7 {
			send(g, fmt.Sprint(i), "other")
			time.Sleep(time.Millisecond)
		}
		start := time.Now()
		<-send(g, "key", "mine")
		require.Equal(t, 20*time.Millisecond, time.Since(start))
	})
}

func TestAMissingScriptTakesItsKeyAlong(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		send(g, "key", "first")
		synctest.Wait()
		script := send(g, "key", "script", func(op *Op) { op.Script = NewScript("return 1") })
		next := send(g, "key", "early", func(op *Op) {
			op.Again = func(bool) Command { return Command{Args: []any{"echo", "again"}} }
		})
		require.Equal(t, Reply{Value: "OK"}, <-script)
		require.Equal(t, Reply{Value: "OK", Repeated: true}, <-next)
		require.Equal(t, []string{"first", "early", "script", "again"}, s.log())
	})
}

func TestAFailureIsBelievedOnlyWhileItIsFresh(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		s.set(time.Millisecond, errRefused)
		require.Equal(t, errRefused, (<-send(g, "key", "failed")).Err)
		for range 1000 {
			require.Len(t, send(g, "key", "refused"), 1)
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Second)
		s.mu.Lock()
		require.Less(t, s.pipelines, 15, "few pings")
		s.mu.Unlock()

		s.set(time.Millisecond, nil)
		require.NoError(t, (<-send(g, "key", "after a quiet spell")).Err)
		require.Len(t, s.log(), 1)
	})
}

func TestOneHungConnectionBlocksOnlyItsKeys(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		s.set(time.Minute, nil)
		send(g, "hung", "hung")
		time.Sleep(2 * timeout)
		s.set(time.Millisecond, nil)
		require.NoError(t, (<-insist(g, "key")).Err)
		require.NoError(t, (<-send(g, "key", "next")).Err)
	})
}

func TestCloseLeavesNothingWhenAnOlderPipelineFailsLast(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		s.set(timeout/2, nil)
		slow := send(g, "slow", "slow")
		synctest.Wait()
		s.set(time.Millisecond, nil)
		require.NoError(t, (<-send(g, "key", "newer")).Err)
		s.set(time.Millisecond, redis.ErrClosed)
		require.Error(t, (<-send(g, "key", "fails")).Err)

		g.nodes[0].close()
		time.Sleep(timeout)
		require.False(t, hasWork(g))
		require.Equal(t, redis.ErrClosed, (<-slow).Err)
	})
}

// Whatever the order of sends, failures and Close, run must find the node at rest.
func TestANodeAlwaysComesToRest(t *testing.T) {
	causes := []error{nil, nil, nil, errRefused, io.EOF, redis.ErrClosed}
	for seed := range uint64(500) {
		run(t, func(t *testing.T, g *Group, s *server) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Log("seed", seed)
				}
			})
			random := rand.New(rand.NewPCG(seed, 0))
			span := func() time.Duration { return time.Millisecond << random.IntN(12) }
			const steps = 12
			closeAt := random.IntN(2 * steps)
			for step := range steps {
				s.set(span(), causes[random.IntN(len(causes))])
				switch key := fmt.Sprint(random.IntN(4)); random.IntN(3) {
				case 0:
					sendPair(g, key)
				case 1:
					insist(g, key)
				default:
					send(g, key, "script", func(op *Op) { op.Script = NewScript("return 1") })
				}
				time.Sleep(span() / 16)
				if step == closeAt {
					g.nodes[0].close()
				}
			}
		})
	}
}

// unsureGuard needs a moment for each answer, and then lets it count.
type unsureGuard struct{ Guard }

func (unsureGuard) Judge(int, Info, *Op) (func() error, error) {
	return func() error { return nil }, new(GuardedError)
}

func TestANodeThatIsAskedAgainTimesOutThoughASecondReplyWasJudged(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		g.Guard = unsureGuard{}
		op, _ := echo("key", "text", func(op *Op) {
			op.Deadline = time.Now().Add(timeout)
			op.Rule = func(tally quorum.Tally, _ []quorum.Answer) quorum.Verdict {
				if tally[quorum.Failed] > 0 {
					return quorum.NoQuorum
				}
				return quorum.Undecided
			}
		})
		r := newRound(g, op, ask)
		r.receive(0, Reply{})
		r.receive(0, Reply{Server: new(Info)})
		synctest.Wait()
		s.set(time.Minute, nil)
		r.AskAgain(0)
		ctx, cancel := context.WithTimeout(t.Context(), 2*timeout)
		defer cancel()
		require.Equal(t, quorum.NoQuorum, r.Wait(ctx))
	})
}
