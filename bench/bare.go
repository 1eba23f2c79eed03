package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
)

// bare sends the library's SET and release from one goroutine, on one raw connection
// to each node: a SET for each caller, and when all are answered, their releases.
// It has no timeouts and survives no fault, so it shows what the servers can do.
func bare(callers int) func(*trial) {
	return func(t *trial) {
		hash := releaseHash(t)
		var conns []*bufio.ReadWriter
		for _, addr := range t.addrs() {
			c, err := net.Dial("tcp", addr)
			t.must(err)
			t.cleanup(func() { _ = c.Close() })
			t.must(c.SetDeadline(time.Now().Add(t.window + setupLimit)))
			conns = append(conns, bufio.NewReadWriter(bufio.NewReaderSize(c, 64<<10), bufio.NewWriter(c)))
		}
		var pairs atomic.Int64
		t.callers.Go(func() {
			var sets, releases []byte
			px := strconv.FormatInt(ttl.Milliseconds(), 10)
			for t.running() {
				sets, releases = sets[:0], releases[:0]
				for range callers {
					key, token := freshName(), format.NewToken("")
					sets = appendCommand(sets, "set", key, token, "nx", "px", px)
					releases = appendCommand(releases, "evalsha", hash, "2", key, format.QueueKey(key), token)
				}
				t.must(exchange(conns, sets, callers, "+OK\r\n"))
				t.must(exchange(conns, releases, callers, ":1\r\n"))
				pairs.Add(int64(callers))
			}
		})
		t.measurePairs(pairs.Load)
	}
}

func appendCommand(b []byte, args ...string) []byte {
	b = append(strconv.AppendInt(append(b, '*'), int64(len(args)), 10), "\r\n"...)
	for _, arg := range args {
		b = append(strconv.AppendInt(append(b, '$'), int64(len(arg)), 10), "\r\n"...)
		b = append(append(b, arg...), "\r\n"...)
	}
	return b
}

func exchange(conns []*bufio.ReadWriter, commands []byte, replies int, want string) error {
	for _, c := range conns {
		_, _ = c.Write(commands) // Flush repeats the error
		if err := c.Flush(); err != nil {
			return err
		}
	}
	for _, c := range conns {
		for range replies {
			line, err := c.ReadSlice('\n')
			if err != nil {
				return err
			}
			if string(line) != want {
				return fmt.Errorf("reply %q in place of %q", line, want)
			}
		}
	}
	return nil
}

// releaseHash has the library load its release script on each node, and sees by
// which hash it is called. So the reference cannot drift from the real script.
func releaseHash(t *trial) string {
	var spy hashSpy
	for _, client := range t.clients(t.addrs(), redis.Options{}) {
		client.AddHook(&spy)
		r, err := redlock.New([]*redis.Client{client}, redlock.WithNodeTimeout(ttl/2))
		t.must(err)
		lock := redlockLocker(r)
		t.must(errors.Join(pair(t.ctx, lock), pair(t.ctx, lock), r.Close()))
	}
	hash := spy.hash.Load()
	if hash == nil {
		t.must(errors.New("the library sent no EVALSHA"))
	}
	return *hash
}

type hashSpy struct{ hash atomic.Pointer[string] }

func (s *hashSpy) see(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if cmd.Name() == "evalsha" {
			s.hash.Store(new(fmt.Sprint(cmd.Args()[1])))
		}
	}
}

func (s *hashSpy) DialHook(next redis.DialHook) redis.DialHook { return next }

func (s *hashSpy) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		s.see(cmd)
		return next(ctx, cmd)
	}
}

func (s *hashSpy) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		s.see(cmds...)
		return next(ctx, cmds)
	}
}
