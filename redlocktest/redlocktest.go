// Package redlocktest provides in-memory Redis nodes for tests and examples.
//
//	nodes := redlocktest.New(t, 5)
//	locks, err := redlock.New(nodes.Clients())
//
// The nodes are miniredis servers on loopback ports. Their keys expire as real
// time passes. They are not Redis: they have no persistence, ACL or memory limit,
// and their speed says nothing about a real server's.
package redlocktest

import (
	"fmt"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Nodes is a set of independent in-memory nodes. It is safe for concurrent use.
type Nodes struct {
	nodes []*Node

	mu      sync.Mutex
	clients []*redis.Client // all that were handed out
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
	ns := &Nodes{}
	for range n {
		node, err := startNode()
		if err != nil {
			ns.Close()
			return nil, fmt.Errorf("redlocktest: %w", err)
		}
		ns.nodes = append(ns.nodes, node)
	}
	return ns, nil
}

// Clients returns a new client, with default options, for each node. They are
// closed with the nodes. Call it once for each process that a test pretends to be.
func (ns *Nodes) Clients() []*redis.Client {
	clients := make([]*redis.Client, len(ns.nodes))
	for i, n := range ns.nodes {
		clients[i] = redis.NewClient(&redis.Options{Addr: n.Addr()})
	}
	ns.mu.Lock()
	defer ns.mu.Unlock()
	ns.clients = append(ns.clients, clients...)
	return clients
}

// Node returns node i, counting from 0. Like a slice, it panics if there is none.
func (ns *Nodes) Node(i int) *Node { return ns.nodes[i] }

// Close closes the clients and the nodes. It can be called again.
func (ns *Nodes) Close() {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	for _, c := range ns.clients {
		_ = c.Close() // fails only if the user has closed it
	}
	ns.clients = nil
	for _, n := range ns.nodes {
		n.close()
	}
}
