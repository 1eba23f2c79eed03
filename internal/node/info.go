package node

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Info is what INFO says of a server. Its ID is the run ID, which is new at every start.
type Info struct {
	ID     string
	Uptime int64     // in whole seconds
	At     time.Time // when the reply came
	Err    error     // why the server did not tell
}

// ErrNoUptime is why a node fails under the strict guard if it cannot give INFO.
var ErrNoUptime = errors.New("the restart guard cannot read its uptime with INFO")

var (
	errNoRunID    = errors.New("INFO has no run_id or no uptime_in_seconds")
	errInfoLost   = errors.New("the reply to INFO was lost")
	errSameServer = errors.New("it is the same server as another node, by its run ID")
)

// ParseInfo reads a reply to INFO.
func ParseInfo(reply any, err error) Info {
	if err != nil {
		return Info{Err: Redact(err)}
	}
	info, _ := reply.(string)
	id := InfoField(info, "run_id:")
	uptime, err := strconv.ParseInt(InfoField(info, "uptime_in_seconds:"), 10, 64)
	if id == "" || err != nil {
		return Info{Err: errNoRunID}
	}
	return Info{ID: id, Uptime: uptime, At: time.Now()}
}

// InfoField returns the rest of the line that has label in a reply to INFO.
func InfoField(info, label string) string {
	_, rest, _ := strings.Cut(info, label)
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// InfoScript asks for a section of INFO. On a cluster, only a key takes it to the right shard.
const InfoScript = `return redis.pcall('info', ARGV[1])`

// Guard decides whether a server that may have lost locks has a vote.
type Guard interface {
	// Asks reports whether node i should be asked for its Info.
	Asks(i int) bool
	// Judge returns nil if the server that has answered op on node i has a vote. Otherwise it returns
	// a [*GuardedError], or the cause of the node's failure. If that is not yet certain, it also
	// returns a function that waits for the final word, for a few node timeouts at most.
	Judge(i int, server Info, op *Op) (final func() error, doubt error)
}

// GuardedError is the cause for a server that has been in charge so briefly that it may lack a lock.
type GuardedError struct {
	Left     time.Duration // until it votes
	Since    time.Time     // it has been in charge from then at the latest
	TookOver bool          // it has replaced another server, or loaded its data
}

func (e *GuardedError) Error() string {
	if e.TookOver {
		return "it took over too recently for the restart guard, in a failover or a restart from disk"
	}
	return "it restarted too recently for the restart guard"
}

// AskOne sends one of the restart guard's commands to node i, and waits for the reply. That has a
// Server, unless the node has failed.
func (g *Group) AskOne(ctx context.Context, i int, key string, cmd Command, timeout time.Duration) Reply {
	replies := make(chan Reply, 1)
	r := newRound(g, Op{Command: cmd, Key: key, Timeout: timeout, replies: replies}, ask)
	r.sendTo(i, new(request), true, r.start)
	select {
	case reply := <-replies:
		return reply
	case <-time.After(timeout):
		return Reply{Err: ErrTimeout}
	case <-ctx.Done():
		return Reply{Err: context.Cause(ctx)}
	}
}

// Refuses reports whether err means that a connection was refused or closed at once, as opposed
// to a server that is silent, busy or out of reach.
func Refuses(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, io.EOF)
}
