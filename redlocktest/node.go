package redlocktest

import (
	"crypto/rand"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// A new node has been up so long that no restart guard holds it back.
const initialUptime = 365 * 24 * time.Hour

// Node is one in-memory node. A new one counts as long up, so the restart guard
// lets it vote at once; after [Node.Restart], its uptime starts from zero.
type Node struct {
	listener net.Listener // stays open while stopped, so that nobody takes the port

	mu     sync.Mutex
	redis  *miniredis.Miniredis // nil while stopped
	thawed chan struct{}        // nil unless frozen
	closed bool
}

func startNode() (*Node, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	n := &Node{listener: l, redis: newRedis(time.Now().Add(-initialUptime))}
	go n.accept()
	return n, nil
}

func newRedis(started time.Time) *miniredis.Miniredis {
	m := miniredis.NewMiniRedis()
	m.ClockTTL(true)
	// Dial is the way to start miniredis with no port, and then cannot fail.
	if c, err := m.Dial(); err == nil {
		_ = c.Close()
	}
	runID := rand.Text()
	m.Server().SetPreHook(func(peer *server.Peer, cmd string, _ ...string) bool {
		if cmd == "INFO" {
			peer.WriteBulk(fmt.Sprintf("redis_version:miniredis\r\nredis_mode:standalone\r\nrun_id:%s\r\n"+
				"uptime_in_seconds:%d\r\nmaxmemory:0\r\nmaxmemory_policy:noeviction\r\naof_enabled:0\r\nrole:master\r\n",
				runID, time.Since(started)/time.Second))
		}
		return cmd == "INFO"
	})
	return m
}

func (n *Node) accept() {
	for {
		c, err := n.listener.Accept()
		if err != nil {
			return
		}
		n.mu.Lock()
		if n.redis == nil {
			_ = c.Close()
		} else {
			n.redis.Server().ServeConn(&conn{Conn: c, node: n, closed: make(chan struct{})})
		}
		n.mu.Unlock()
	}
}

// Addr returns the node's address, which never changes.
func (n *Node) Addr() string { return n.listener.Addr().String() }

// Stop crashes the node: it loses its keys and drops every connection until [Node.Restart].
func (n *Node) Stop() { n.replace(nil) }

// Restart starts the node empty, whether it was running, frozen or stopped.
func (n *Node) Restart() { n.replace(newRedis(time.Now())) }

func (n *Node) replace(next *miniredis.Miniredis) {
	n.mu.Lock()
	old := next
	if !n.closed {
		old, n.redis = n.redis, next
	}
	n.mu.Unlock()
	if old != nil {
		old.Close()
	}
	n.Thaw()
}

// Freeze makes the node hang, like a paused process: it accepts connections and
// commands, and runs them at [Node.Thaw]. Its keys go on expiring.
func (n *Node) Freeze() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.thawed == nil {
		n.thawed = make(chan struct{})
	}
}

// Thaw ends a [Node.Freeze], if there is one.
func (n *Node) Thaw() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.thawed != nil {
		close(n.thawed)
		n.thawed = nil
	}
}

func (n *Node) close() {
	_ = n.listener.Close()
	n.mu.Lock()
	old := n.redis
	n.redis, n.closed = nil, true
	n.mu.Unlock()
	if old != nil {
		old.Close()
	}
}

// conn holds back what it reads while its node is frozen.
type conn struct {
	net.Conn
	node      *Node
	closed    chan struct{}
	closeOnce sync.Once
}

func (c *conn) Read(p []byte) (int, error) {
	size, err := c.Conn.Read(p)
	c.node.mu.Lock()
	thawed := c.node.thawed
	c.node.mu.Unlock()
	if thawed != nil {
		select {
		case <-thawed:
		case <-c.closed:
			return 0, net.ErrClosed
		}
	}
	return size, err
}

func (c *conn) Close() error {
	c.closeOnce.Do(func() { close(c.closed) })
	return c.Conn.Close()
}
