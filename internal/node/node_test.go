package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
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

func (s *server) Pipeline() redis.Pipeliner { return &pipeline{server: s} }

type pipeline struct {
	redis.Pipeliner
	server *server
	cmds   []redis.Cmder
}

func (p *pipeline) BatchProcess(_ context.Context, cmds ...redis.Cmder) error {
	p.cmds = cmds
	return nil
}

func (p *pipeline) Exec(context.Context) ([]redis.Cmder, error) {
	s := p.server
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

type inbox chan Reply

func (c inbox) Receive(_ int, r Reply) { c <- r }

// run gives test a node with a round trip of 1 ms, and checks that it comes to rest.
func run(t *testing.T, test func(*testing.T, *Node, *server)) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{}
		s.set(time.Millisecond, nil)
		n := New(s, 0, timeout, func(error) {})
		test(t, n, s)
		s.set(time.Millisecond, nil)
		time.Sleep(time.Hour)
		require.False(t, n.Busy())
		n.mu.Lock()
		defer n.mu.Unlock()
		require.False(t, n.upkeep.ticking)
	})
}

func send(n *Node, key, text string, change ...func(*Op)) inbox {
	op := &Op{Command: Command{Args: []any{"echo", text}}, Key: key, Start: time.Now(), Timeout: timeout}
	for _, c := range change {
		c(op)
	}
	replies := make(inbox, 1)
	if err := n.Send(&Request{Op: op, To: replies}); err != nil {
		replies <- Reply{Err: err}
	}
	return replies
}

func sendPair(n *Node, key string) {
	trace := make(Trace, 1)
	send(n, key, "do", func(op *Op) { op.Leaves = trace })
	synctest.Wait()
	send(n, key, "undo", func(op *Op) { op.Undoes = trace })
}

func TestOrderPerKey(t *testing.T) {
	run(t, func(t *testing.T, n *Node, s *server) {
		delays, random := rand.New(rand.NewPCG(1, 1)), rand.New(rand.NewPCG(2, 2))
		s.roundTrip = func() time.Duration { return time.Duration(delays.IntN(20)) * time.Millisecond }
		want, got := map[byte][]string{}, map[byte][]string{}
		for i := range 2000 {
			text := fmt.Sprint(random.IntN(10), " ", i)
			want[text[0]] = append(want[text[0]], text)
			send(n, text[:1], text)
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
	run(t, func(t *testing.T, n *Node, s *server) {
		s.set(20*time.Millisecond, nil)
		for i := range 7 {
			send(n, fmt.Sprint(i), "other")
			time.Sleep(time.Millisecond)
		}
		start := time.Now()
		<-send(n, "key", "mine")
		require.Equal(t, 20*time.Millisecond, time.Since(start))
	})
}

func TestAMissingScriptTakesItsKeyAlong(t *testing.T) {
	run(t, func(t *testing.T, n *Node, s *server) {
		send(n, "key", "first")
		synctest.Wait()
		script := send(n, "key", "script", func(op *Op) { op.Script = NewScript("return 1") })
		next := send(n, "key", "early", func(op *Op) {
			op.Again = func() Command { return Command{Args: []any{"echo", "again"}} }
		})
		require.Equal(t, Reply{Value: "OK"}, <-script)
		require.Equal(t, Reply{Value: "OK", Repeated: true}, <-next)
		require.Equal(t, []string{"first", "early", "script", "again"}, s.log())
	})
}

func TestASilentNodeIsOwedOnlyWhatItWasSent(t *testing.T) {
	run(t, func(t *testing.T, n *Node, s *server) {
		s.set(time.Minute, nil)
		for i := range 1000 {
			sendPair(n, fmt.Sprint(i%100))
			time.Sleep(10 * time.Millisecond)
		}
		start := time.Now()
		require.Equal(t, ErrTimeout, (<-send(n, "key", "refused")).Err)
		require.Zero(t, time.Since(start))

		s.set(time.Millisecond, nil)
		time.Sleep(2 * time.Minute)
		count := map[string]int{}
		for _, text := range s.log() {
			count[text]++
		}
		require.Equal(t, map[string]int{"do": maxWorkers, "undo": maxWorkers}, count)
	})
}

func TestWhatIsOwedAfterAFailure(t *testing.T) {
	for cause, owed := range map[error][]string{errRefused: nil, io.EOF: {"undo"}, redis.ErrClosed: nil} {
		run(t, func(t *testing.T, n *Node, s *server) {
			s.set(time.Millisecond, cause)
			sendPair(n, "key")
			time.Sleep(time.Minute)
			s.set(time.Millisecond, nil)
			time.Sleep(time.Second)
			require.Equal(t, owed, s.log(), "after %v", cause)
		})
	}
}

func TestADeadNodeIsRarelyDialledForWhatItIsOwed(t *testing.T) {
	run(t, func(t *testing.T, n *Node, s *server) {
		s.set(time.Millisecond, errRefused)
		send(n, "key", "undo", func(op *Op) { op.Undoes = Trace{1} })
		time.Sleep(time.Minute)
		s.mu.Lock()
		require.Less(t, s.pipelines, 20)
		s.mu.Unlock()
		s.set(time.Millisecond, nil)
		time.Sleep(time.Minute)
		require.Equal(t, []string{"undo"}, s.log())
	})
}

func TestAFailureIsBelievedOnlyWhileItIsFresh(t *testing.T) {
	run(t, func(t *testing.T, n *Node, s *server) {
		s.set(time.Millisecond, errRefused)
		require.Equal(t, errRefused, (<-send(n, "key", "failed")).Err)
		for range 1000 {
			require.Len(t, send(n, "key", "refused"), 1)
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Second)
		s.mu.Lock()
		require.Less(t, s.pipelines, 15, "few probes")
		s.mu.Unlock()

		s.set(time.Millisecond, nil)
		require.NoError(t, (<-send(n, "key", "after a quiet spell")).Err)
		require.Len(t, s.log(), 1)
	})
}

func TestOneHungConnectionBlocksOnlyItsKeys(t *testing.T) {
	run(t, func(t *testing.T, n *Node, s *server) {
		s.set(time.Minute, nil)
		send(n, "hung", "hung")
		time.Sleep(2 * timeout)
		s.set(time.Millisecond, nil)
		require.NoError(t, (<-send(n, "key", "insists", func(op *Op) { op.Insist = true })).Err)
		require.NoError(t, (<-send(n, "key", "next")).Err)
	})
}

func TestCloseLeavesNothingWhenAnOvertakenPipelineFailsLast(t *testing.T) {
	run(t, func(t *testing.T, n *Node, s *server) {
		s.set(timeout/2, nil)
		slow := send(n, "slow", "slow")
		synctest.Wait()
		s.set(time.Millisecond, nil)
		require.NoError(t, (<-send(n, "key", "overtakes")).Err)
		s.set(time.Millisecond, redis.ErrClosed)
		require.Error(t, (<-send(n, "key", "fails")).Err)

		n.Close()
		time.Sleep(timeout)
		require.False(t, n.Busy())
		require.Equal(t, redis.ErrClosed, (<-slow).Err)
	})
}

// Whatever the order of sends, failures and Close, run must find the node at rest.
func TestANodeAlwaysComesToRest(t *testing.T) {
	causes := []error{nil, nil, nil, errRefused, io.EOF, redis.ErrClosed}
	for seed := range uint64(500) {
		run(t, func(t *testing.T, n *Node, s *server) {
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
					sendPair(n, key)
				case 1:
					send(n, key, "insists", func(op *Op) { op.Insist = true })
				default:
					send(n, key, "script", func(op *Op) { op.Script = NewScript("return 1") })
				}
				time.Sleep(span() / 16)
				if step == closeAt {
					n.Close()
				}
			}
		})
	}
}
