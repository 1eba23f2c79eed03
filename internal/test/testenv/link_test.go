package testenv

import (
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	ping      = "*1\r\n$4\r\nping\r\n"
	subscribe = "*2\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n"
)

// echoLink returns a link to a server that sends back what it gets.
func echoLink(t *testing.T) *Link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	link, err := StartLink(listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(link.Close)
	return link
}

// connect returns a connection through link on which request has been answered.
func connect(t *testing.T, link *Link, request string) net.Conn {
	conn, err := net.Dial("tcp", link.Addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, echo(conn, request, time.Minute))
	return conn
}

func echo(conn net.Conn, request string, timeout time.Duration) error {
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := io.WriteString(conn, request); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, len(request)))
	return err
}

func TestForgetSilencesOpenConnectionsForGood(t *testing.T) {
	link := echoLink(t)
	old := connect(t, link, ping)
	link.Forget()
	connect(t, link, ping)
	link.Heal()
	require.ErrorIs(t, echo(old, ping, 100*time.Millisecond), os.ErrDeadlineExceeded)
}

func TestForgetSubscriptionsSparesOtherConnections(t *testing.T) {
	link := echoLink(t)
	plain, subscriber := connect(t, link, ping), connect(t, link, subscribe)
	link.ForgetSubscriptions()
	require.ErrorIs(t, echo(subscriber, ping, 100*time.Millisecond), os.ErrDeadlineExceeded)
	require.NoError(t, echo(plain, ping, time.Minute))
	connect(t, link, subscribe)
}

func TestLimitIsSharedByAllConnections(t *testing.T) {
	link := echoLink(t)
	link.Limit(100_000)
	start := time.Now()
	var all sync.WaitGroup
	for range 4 {
		conn := connect(t, link, ping)
		all.Go(func() { assert.NoError(t, echo(conn, strings.Repeat("x", 5000), time.Minute)) })
	}
	all.Wait()
	require.GreaterOrEqual(t, time.Since(start), 200*time.Millisecond)
}

func TestLimitIsFairAndEndsWithHeal(t *testing.T) {
	link := echoLink(t)
	busy := connect(t, link, ping)
	link.Limit(200)
	backlog := make([]byte, 30_000) // 150 seconds' worth
	_, err := busy.Write(backlog)
	require.NoError(t, err)
	_, err = io.ReadFull(busy, backlog[:1])
	require.NoError(t, err)

	connect(t, link, ping)
	link.Heal()
	_, err = io.ReadFull(busy, backlog[1:])
	require.NoError(t, err)
}

// Go's timers would make each direction take a millisecond in an idle process. A busy
// machine only adds time, so the test waits for ten fast round trips in a row.
func TestDelayCanBeShorterThanAMillisecond(t *testing.T) {
	const delay = 250 * time.Microsecond
	link := echoLink(t)
	conn := connect(t, link, ping)
	link.Delay(delay, 0)
	for deadline, inARow := time.Now().Add(time.Minute), 0; inARow < 10; inARow++ {
		start := time.Now()
		require.True(t, start.Before(deadline), "the round trips stay slow")
		require.NoError(t, echo(conn, ping, time.Minute))
		took := time.Since(start)
		require.GreaterOrEqual(t, took, 2*delay)
		if took > time.Millisecond {
			inARow = -1
		}
	}
}
