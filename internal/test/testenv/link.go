package testenv

import (
	"bytes"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Link is a TCP proxy to one server that can delay, limit, cut and lose traffic.
type Link struct {
	Addr     string
	listener net.Listener

	mu            sync.Mutex
	target        string
	delay, jitter time.Duration
	cut           bool
	loseAfter     []byte // nil unless a reply is to be lost
	lost          int
	conns         map[*linkConn]struct{}

	requests, replies bottleneck
}

type linkConn struct {
	client, server net.Conn
	doomed         bool // its next reply is lost; guarded by the link's mutex
	subscribed     bool // it has sent SUBSCRIBE; guarded by the link's mutex
	forgotten      atomic.Bool
}

func (c *linkConn) close() {
	_ = c.client.Close()
	_ = c.server.Close()
}

// StartLink starts a link to target that passes everything. The caller must call Close.
func StartLink(target string) (*Link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &Link{Addr: listener.Addr().String(), target: target, listener: listener, conns: map[*linkConn]struct{}{}}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.serve(client)
		}
	}()
	return l, nil
}

// Delay holds what comes from now on for delay plus up to jitter, in each direction.
func (l *Link) Delay(delay, jitter time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delay, l.jitter = delay, jitter
}

// Limit passes at most bytesPerSecond in each direction, over all connections
// together. Zero ends the limit.
func (l *Link) Limit(bytesPerSecond int) {
	l.requests.setRate(bytesPerSecond)
	l.replies.setRate(bytesPerSecond)
}

// Forget silences every open connection for good, as a firewall does that has
// forgotten it: neither data nor a close gets through. New connections work.
func (l *Link) Forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.conns {
		c.forgotten.Store(true)
	}
}

// ForgetSubscriptions is Forget for the connections that have sent SUBSCRIBE.
func (l *Link) ForgetSubscriptions() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.conns {
		if c.subscribed {
			c.forgotten.Store(true)
		}
	}
}

// Cut drops every connection, and every new one until Heal.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = true
	for c := range l.conns {
		c.close()
	}
}

// MoveTo drops every connection, and leads new ones to target.
func (l *Link) MoveTo(target string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.target = target
	for c := range l.conns {
		c.close()
	}
}

// LoseReply lets the next request that contains marker reach the server, and drops
// its connection in place of the reply.
func (l *Link) LoseReply(marker string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.loseAfter = append([]byte{}, marker...)
}

// Lost returns how many replies LoseReply has lost.
func (l *Link) Lost() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lost
}

// Heal ends every fault. Forgotten connections stay silent.
func (l *Link) Heal() {
	l.Limit(0)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delay, l.jitter, l.cut, l.loseAfter = 0, 0, false, nil
}

// Close ends the link.
func (l *Link) Close() {
	_ = l.listener.Close()
	l.Cut()
}

func (l *Link) serve(client net.Conn) {
	l.mu.Lock()
	target := l.target
	l.mu.Unlock()
	server, err := net.Dial("tcp", target)
	if err != nil {
		_ = client.Close()
		return
	}
	c := &linkConn{client: client, server: server}
	l.mu.Lock()
	l.conns[c] = struct{}{}
	if l.cut || l.target != target {
		c.close()
	}
	l.mu.Unlock()

	var both sync.WaitGroup
	both.Go(func() { l.pump(c, client, server, &l.requests) })
	both.Go(func() { l.pump(c, server, client, &l.replies) })
	both.Wait()
	c.close()
	l.mu.Lock()
	delete(l.conns, c)
	l.mu.Unlock()
}

// pump copies one direction. Chunks are delayed side by side, and stay in order.
func (l *Link) pump(c *linkConn, from, to net.Conn, narrow *bottleneck) {
	type chunk struct {
		data  []byte
		due   time.Time
		brief bool // its delay is too short for one of Go's timers
	}
	chunks := make(chan chunk, 256)
	go func() {
		defer close(chunks)
		buf := make([]byte, 32<<10)
		var through time.Time // when this connection's last packet leaves the bottleneck
		for {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			if c.forgotten.Load() {
				continue
			}
			delay, pass := l.judge(c, from == c.client, buf[:n])
			if !pass {
				return
			}
			for packet := range slices.Chunk(bytes.Clone(buf[:n]), narrow.packetSize(n)) {
				// Like TCP's window, this keeps one sender from filling the queue. It
				// leaves room for two packets, so that a late timer wastes no capacity.
				previous := through
				through = narrow.enqueue(len(packet))
				chunks <- chunk{packet, through.Add(delay), delay > 0 && delay < time.Millisecond}
				time.Sleep(time.Until(previous))
			}
		}
	}()
	var precise alarm
	defer precise.close()
	for ch := range chunks {
		if ch.brief {
			precise.wait(ch.due)
		}
		time.Sleep(time.Until(ch.due))
		if c.forgotten.Load() {
			continue
		}
		if _, err := to.Write(ch.data); err != nil {
			c.close()
		}
	}
	if !c.forgotten.Load() {
		c.close()
	}
}

func (l *Link) judge(c *linkConn, request bool, data []byte) (delay time.Duration, pass bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if request && subscribes(data) {
		c.subscribed = true
	}
	switch {
	case request && l.loseAfter != nil && bytes.Contains(data, l.loseAfter):
		c.doomed, l.loseAfter = true, nil
	case !request && c.doomed:
		l.lost++
		return 0, false
	}
	return l.delay + rand.N(l.jitter+1), true
}

func subscribes(request []byte) bool {
	return bytes.Contains(request, []byte("\nsubscribe\r")) || bytes.Contains(request, []byte("\nSUBSCRIBE\r"))
}
