// Package redlocktest provides in-memory Redis nodes for tests and examples.
//
//	nodes := redlocktest.New(t, 5)
//	locks, err := redlock.New(nodes.Clients())
//
// The nodes are miniredis servers, whose keys expire as time passes. They are not
// Redis: they have no persistence, ACL or memory limit, and their speed says nothing
// about a real server's.
//
// A [Node] can stop, restart, freeze and fail over. [Nodes.Partition] and [Nodes.Delay]
// disturb the network of some clients only, and [Nodes.Expire] takes a lock from its holder.
//
// # Fake time
//
// The nodes work inside a [testing/synctest] bubble, where waiting out a TTL takes no
// real time, and a busy machine causes no timeouts:
//
//	synctest.Test(t, func(t *testing.T) {
//		nodes := redlocktest.New(t, 5)
//		locks, err := redlock.New(nodes.Clients())
//		...
//		defer locks.Close()
//		time.Sleep(time.Hour) // returns at once
//	})
//
// Make the nodes, their clients and each Redlock inside the bubble, and close each
// Redlock before the bubble ends. Outside a bubble, a node also listens on a loopback
// port. Inside one, only the clients from [Nodes.Clients] can reach it.
package redlocktest

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Nodes is a set of independent in-memory nodes. It is safe for concurrent use.
type Nodes struct {
	nodes  []*Node
	bubble bool // made inside a testing/synctest bubble

	mu     sync.Mutex
	routes map[*redis.Client]*route // of all clients that were handed out
}

// New starts n nodes and closes them when the test ends. It fails the test if it cannot.
func New(tb testing.TB, n int) *Nodes {
	tb.Helper()
	nodes, err := Start(n)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(nodes.Close)
	return nodes
}

// Start is [New] for use outside a test. The caller must call [Nodes.Close].
func Start(n int) (*Nodes, error) {
	if n < 1 {
		return nil, fmt.Errorf("redlocktest: need at least 1 node, got %d", n)
	}
	ns := &Nodes{bubble: inBubble(), routes: map[*redis.Client]*route{}}
	for range n {
		node, err := startNode(ns.bubble)
		if err != nil {
			ns.Close()
			return nil, fmt.Errorf("redlocktest: %w", err)
		}
		ns.nodes = append(ns.nodes, node)
	}
	return ns, nil
}

// Clients returns a new client for each node. They connect in memory, have go-redis's
// default timeouts and retries, and are closed with the nodes. Call it once for each
// process that a test pretends to be.
func (ns *Nodes) Clients() []*redis.Client {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	clients := make([]*redis.Client, len(ns.nodes))
	for i, n := range ns.nodes {
		r := &route{node: n}
		opts := &redis.Options{Addr: n.Addr(), Dialer: r.dial}
		if ns.bubble {
			fitForBubble(opts)
		}
		clients[i] = redis.NewClient(opts)
		ns.routes[clients[i]] = r
	}
	return clients
}

// Node returns node i, counting from 0. Like a slice, it panics if there is none.
func (ns *Nodes) Node(i int) *Node { return ns.nodes[i] }

// Close closes the clients and the nodes. It can be called again.
//
// In a bubble it then lets a fake minute pass. Some of go-redis's goroutines sleep on
// after their client is closed, and a bubble must not end before its goroutines have.
func (ns *Nodes) Close() {
	ns.mu.Lock()
	for c := range ns.routes {
		_ = c.Close() // fails only if it is closed already
	}
	ns.mu.Unlock()
	for _, n := range ns.nodes {
		n.close()
	}
	if ns.bubble {
		time.Sleep(time.Minute)
	}
}
