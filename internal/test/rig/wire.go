package rig

import (
	"bytes"
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// wire is a go-redis hook that adds the faults that neither redlocktest nor a server has to one client.
type wire struct {
	mu       sync.Mutex
	conns    []*wireConn
	sent     int       // bytes
	rate     int       // bytes per second towards the node; 0 is no limit
	free     time.Time // when the last packet in the queue has left
	cut      bool
	pipeline func([]redis.Cmder) error
	replies  func([]redis.Cmder)
}

// Wires is a wire for each of several nodes.
type Wires []*wire

func (ws Wires) each(change func(*wire)) {
	for _, w := range ws {
		w.mu.Lock()
		change(w)
		w.mu.Unlock()
	}
}

// Limit narrows the way to each node, for all connections together.
func (ws Wires) Limit(bytesPerSecond int) { ws.each(func(w *wire) { w.rate = bytesPerSecond }) }

// Sent returns the mean number of bytes that a node has been sent since the last call.
func (ws Wires) Sent() (total int) {
	ws.each(func(w *wire) { total, w.sent = total+w.sent, 0 })
	return total / len(ws)
}

// Forget silences the open connections for good, as a firewall does. New ones work.
func (ws Wires) Forget(onlySubscriptions bool) {
	ws.each(func(w *wire) {
		for _, c := range w.conns {
			if c.subscribed.Load() || !onlySubscriptions {
				c.forgotten.Store(true)
			}
		}
	})
}

// Intercept has fn called before each pipeline, which is not sent if fn returns an error.
func (ws Wires) Intercept(fn func([]redis.Cmder) error) { ws.each(func(w *wire) { w.pipeline = fn }) }

// AfterReplies has fn called after each pipeline, and before the library sees its replies.
func (ws Wires) AfterReplies(fn func([]redis.Cmder)) { ws.each(func(w *wire) { w.replies = fn }) }

// Count returns the number of times that the nodes are sent this command from now on.
func (ws Wires) Count(command string) *atomic.Int64 {
	n := new(atomic.Int64)
	ws.Intercept(func(cmds []redis.Cmder) error {
		for _, c := range cmds {
			if c.Name() == command {
				n.Add(1)
			}
		}
		return nil
	})
	return n
}

// Refuse has the nodes answer every command with this error, and run none.
func (ws Wires) Refuse(reply string) {
	ws.Intercept(func(cmds []redis.Cmder) error {
		for _, c := range cmds {
			c.SetErr(ReplyError(reply))
		}
		return ReplyError(reply)
	})
}

// Pause holds back every pipeline until resume is called.
func (ws Wires) Pause(t *testing.T) (resume func()) {
	paused, resume := context.WithCancel(t.Context())
	ws.Intercept(func([]redis.Cmder) error {
		<-paused.Done()
		return nil
	})
	return resume
}

// setCut(true) drops every connection, and every new one until setCut(false).
func (w *wire) setCut(cut bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cut = cut; cut {
		for _, c := range w.conns {
			c.drop()
		}
		w.conns = nil
	}
}

// ReplyError is an error reply from a node.
type ReplyError string

func (e ReplyError) Error() string { return string(e) }

// RedisError marks it as one for go-redis.
func (ReplyError) RedisError() {}

func (w *wire) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (w *wire) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		w.mu.Lock()
		before, after := w.pipeline, w.replies
		w.mu.Unlock()
		if handshake := len(cmds) == 0 || cmds[0].Name() == "client"; handshake {
			return next(ctx, cmds)
		}
		if before != nil {
			if err := before(cmds); err != nil {
				return err
			}
		}
		if after != nil {
			defer after(cmds)
		}
		return next(ctx, cmds)
	}
}

func (w *wire) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		c := &wireConn{Conn: conn, wire: w}
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.cut {
			c.drop()
		} else {
			w.conns = append(w.conns, c)
		}
		return c, nil
	}
}

// enqueue counts a packet, and returns how long it takes to leave.
func (w *wire) enqueue(size int) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sent += size; w.rate == 0 {
		return 0
	}
	wait := max(0, time.Until(w.free)) + time.Duration(size)*time.Second/time.Duration(w.rate)
	w.free = time.Now().Add(wait)
	return wait
}

type wireConn struct {
	net.Conn
	wire                           *wire
	subscribed, forgotten, dropped atomic.Bool
}

// drop ends the connection as if the node had closed it.
func (c *wireConn) drop() {
	c.dropped.Store(true)
	_ = c.Close()
}

func (c *wireConn) failure(err error) error {
	if err != nil && c.dropped.Load() {
		return io.EOF
	}
	return err
}

func (c *wireConn) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte("\nsubscribe\r")) {
		c.subscribed.Store(true)
	}
	for packet := range slices.Chunk(data, 1500) {
		// go-redis writes a subscription under a mutex, and a wait for that would stop the fake clock.
		if wait := c.wire.enqueue(len(packet)); !c.subscribed.Load() {
			time.Sleep(wait)
		}
		if c.forgotten.Load() {
			break
		}
		if _, err := c.Conn.Write(packet); err != nil {
			return 0, c.failure(err)
		}
	}
	return len(data), nil
}

func (c *wireConn) Read(buf []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(buf); err != nil || !c.forgotten.Load() {
			return n, c.failure(err)
		}
	}
}

func (c *wireConn) SetReadDeadline(t time.Time) error  { return c.failure(c.Conn.SetReadDeadline(t)) }
func (c *wireConn) SetWriteDeadline(t time.Time) error { return c.failure(c.Conn.SetWriteDeadline(t)) }

// SyscallConn lets go-redis see that an idle connection has been closed.
func (c *wireConn) SyscallConn() (syscall.RawConn, error) { return c.Conn.(syscall.Conn).SyscallConn() }
