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
	addr     net.Addr
	listener net.Listener // nil in a bubble; stays open while stopped, so that nobody takes the port

	mu      sync.Mutex
	redis   *miniredis.Miniredis // nil while stopped
	thawed  chan struct{}        // nil unless frozen
	lagging bool                 // its replica misses its writes
	closed  bool
}

func startNode(bubble bool) (*Node, error) {
	started := time.Now().Add(-initialUptime)
	if bubble { // a goroutine that waits on a socket would stop the fake clock
		return &Node{addr: bubbleAddr(), redis: newRedis(started)}, nil
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	n := &Node{addr: l.Addr(), listener: l, redis: newRedis(started)}
	go n.accept()
	return n, nil
}

func newRedis(started time.Time) *miniredis.Miniredis {
	m := miniredis.NewMiniRedis()
	m.ClockTTL(true)
	return startRedis(m, started)
}

// startRedis has m serve connections, under a new run ID.
func startRedis(m *miniredis.Miniredis, started time.Time) *miniredis.Miniredis {
	// Dial is the way to start miniredis with no port, and then cannot fail.
	if c, err := m.Dial(); err == nil {
		_ = c.Close()
	}
	runID := rand.Text()
	m.Server().SetPreHook(func(peer *server.Peer, cmd string, _ ...string) bool {
		if cmd == "INFO" {
			peer.WriteBulk(fmt.Sprintf("redis_version:miniredis\r\nredis_mode:standalone\r\nrun_id:%s\r\n"+
				"uptime_in_seconds:%d\r\nmaxmemory:0\r\nmaxmemory_policy:noeviction\r\naof_enabled:0\r\n"+
				"role:master\r\nconnected_slaves:0\r\n",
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
		n.serve(c)
	}
}

func (n *Node) serve(c net.Conn) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.redis == nil {
		_ = c.Close()
		return
	}
	n.redis.Server().ServeConn(&freezableConn{Conn: c, node: n, closed: make(chan struct{})})
}

func (n *Node) expire(key string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.redis != nil {
		n.redis.Del(key)
	}
}

// Addr returns the node's address, which never changes. In a [testing/synctest] bubble
// it is only a name: nothing listens there.
func (n *Node) Addr() string { return n.addr.String() }

// Stop crashes the node: it loses its keys and drops every connection until [Node.Restart].
func (n *Node) Stop() { n.replace(nil) }

// Restart starts the node empty, whether it was running, frozen or stopped.
func (n *Node) Restart() { n.replace(newRedis(time.Now())) }

func (n *Node) replace(next *miniredis.Miniredis) {
	n.mu.Lock()
	old := next
	if !n.closed {
		old, n.redis, n.lagging = n.redis, next, false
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
	if n.listener != nil {
		_ = n.listener.Close()
	}
	n.mu.Lock()
	old := n.redis
	n.redis, n.closed = nil, true
	n.mu.Unlock()
	if old != nil {
		old.Close()
	}
}

// freezableConn holds back what it reads while its node is frozen.
type freezableConn struct {
	net.Conn
	node      *Node
	closed    chan struct{}
	closeOnce sync.Once
}

func (c *freezableConn) Read(p []byte) (int, error) {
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

func (c *freezableConn) Close() error {
	c.closeOnce.Do(func() { close(c.closed) })
	return c.Conn.Close()
}
