package node

import (
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

func TestASilentNodeGetsTheCleanupsOnlyOfWhatItWasSent(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		s.set(time.Minute, nil)
		for i := range 1000 {
			sendPair(g, fmt.Sprint(i%100))
			time.Sleep(10 * time.Millisecond)
		}
		start := time.Now()
		require.Equal(t, ErrTimeout, (<-send(g, "key", "refused")).Err)
		require.Zero(t, time.Since(start))

		s.set(time.Millisecond, nil)
		time.Sleep(2 * time.Minute)
		count := map[string]int{}
		for _, text := range s.log() {
			count[text]++
		}
		require.Equal(t, map[string]int{"do": maxPipelines, "undo": maxPipelines}, count)
	})
}

func TestWhichFailuresPutACleanupInTheBacklog(t *testing.T) {
	for cause, backlog := range map[error][]string{errRefused: nil, io.EOF: {"undo"}, redis.ErrClosed: nil} {
		run(t, func(t *testing.T, g *Group, s *server) {
			s.set(time.Millisecond, cause)
			sendPair(g, "key")
			time.Sleep(time.Minute)
			s.set(time.Millisecond, nil)
			time.Sleep(time.Second)
			require.Equal(t, backlog, s.log(), "after %v", cause)
		})
	}
}

func TestASetThatRunsAfterItsTTLIsStillCleanedUp(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		s.set(time.Minute, nil)
		writes := g.NewWrites(2 * timeout)
		linked := func(op *Op) { op.Writes = &writes }
		do, _ := echo("key", "do", linked)
		g.Create(do)
		synctest.Wait()
		undo, _ := echo("key", "undo", linked)
		g.Cleanup(undo)
		time.Sleep(3 * time.Minute)
		require.Equal(t, []string{"do", "undo"}, s.log())
	})
}

func cleanUpStoredKey(g *Group) {
	writes := g.NewWrites(time.Hour)
	writes.nodes[0].storedAt.Store(1)
	undo, _ := echo("key", "undo", func(op *Op) { op.Writes = &writes })
	g.Cleanup(undo)
}

func TestADeadNodeIsRarelyDialledForItsBacklog(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		s.set(time.Millisecond, errRefused)
		cleanUpStoredKey(g)
		time.Sleep(time.Minute)
		s.mu.Lock()
		require.Less(t, s.pipelines, 20)
		s.mu.Unlock()
		s.set(time.Millisecond, nil)
		time.Sleep(time.Minute)
		require.Equal(t, []string{"undo"}, s.log())
	})
}

func TestAClosedClientHasNoBacklog(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		s.set(time.Millisecond, errRefused)
		cleanUpStoredKey(g)
		time.Sleep(time.Second)
		require.True(t, hasWork(g))

		s.set(time.Millisecond, redis.ErrClosed)
		time.Sleep(time.Minute)
		require.False(t, hasWork(g))
	})
}

// A walk over a large backlog holds the sender's mutex, so there must be only one.
func TestTheBacklogIsWalkedOnceWhenAllItsKeysHaveExpired(t *testing.T) {
	var b backlog
	start := time.Now()
	add := func(key string, ttl time.Duration) *write {
		w := &Writes{ttl: ttl, nodes: make([]write, 1)}
		b.add(&request{round: &Round{start: start, op: Op{Key: key, Writes: w}}}, 0, start)
		return &w.nodes[0]
	}
	add("brief", time.Second)
	add("long", time.Minute)
	frozen := add("frozen", time.Second)
	frozen.unanswered.Add(1)

	b.forgetExpired(0, start.Add(time.Minute-1))
	require.Len(t, b.cleanups, 3)
	b.forgetExpired(0, start.Add(time.Minute))
	require.Len(t, b.cleanups, 1)
	frozen.unanswered.Add(-1)
	b.forgetExpired(0, start.Add(time.Hour))
	require.Len(t, b.take("frozen"), 1, "a SET that has run only now leaves a key too")
}

func TestACleanupIsRepeatedForATTLAfterItsSetHasRun(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		s.set(time.Minute, nil)
		writes := g.NewWrites(10 * time.Second)
		linked := func(op *Op) { op.Writes = &writes }
		do, _ := echo("key", "do", linked)
		g.Create(do)
		synctest.Wait()
		undo, _ := echo("key", "undo", linked)
		g.Cleanup(undo)
		time.Sleep(time.Minute - time.Millisecond)
		s.set(10*time.Millisecond, nil)
		time.Sleep(2 * time.Millisecond) // the SET has run, long after its TTL
		s.set(time.Millisecond, replyError("READONLY"))
		time.Sleep(time.Second)
		s.set(time.Millisecond, nil)
		time.Sleep(9 * time.Second)
		require.Equal(t, []string{"do", "undo"}, s.log())
	})
}

func TestACleanupThatASilentNodeRefusedIsSentWithItsNextAnswer(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		s.set(30*time.Millisecond, nil)
		writes := g.NewWrites(time.Hour)
		brief := func(op *Op) { op.Writes, op.Timeout = &writes, 10*time.Millisecond }
		do, _ := echo("key", "do", brief)
		g.Create(do)
		time.Sleep(20 * time.Millisecond)
		undo, refused := echo("key", "undo", brief)
		newRound(g, undo, cleanup).sendTo(0, &request{}, false, time.Now())
		require.Equal(t, ErrTimeout, (<-refused).Err)
		time.Sleep(41 * time.Millisecond)
		require.Equal(t, []string{"do", "undo"}, s.log())
	})
}

func TestTheBacklogStaysAheadOfANewRequestForItsKey(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		s.set(time.Millisecond, io.EOF)
		sendPair(g, "key")
		time.Sleep(2 * timeout)
		s.set(3*tick, nil)
		require.NoError(t, (<-insist(g, "key")).Err)
		require.Equal(t, []string{"undo", "insists"}, s.log())
	})
}

func TestACleanupThatWasResentComesBackFromTheBacklog(t *testing.T) {
	run(t, func(t *testing.T, g *Group, s *server) {
		writes := g.NewWrites(time.Hour)
		writes.nodes[0].storedAt.Store(1)
		undo, _ := echo("key", "undo", func(op *Op) { op.Writes = &writes })
		s.set(time.Minute, nil)
		g.Cleanup(undo)
		synctest.Wait()
		s.set(time.Millisecond, nil)
		time.Sleep(timeout + 2*tick) // a ping is answered, and the copy that follows fails
		s.set(time.Millisecond, errRefused)
		time.Sleep(timeout)
		require.Empty(t, s.log())
		s.set(time.Millisecond, nil)
		time.Sleep(2 * timeout)
		require.Equal(t, []string{"undo"}, s.log())
	})
}
