package node

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// Info is what INFO says of a server. Its ID is the run ID, which is new at every start.
type Info struct {
	ID     string
	Uptime int64 // in whole seconds
	Err    error // why the server did not tell
}

var (
	errNoUptime   = errors.New("INFO has no run_id or no uptime_in_seconds")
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
		return Info{Err: errNoUptime}
	}
	return Info{ID: id, Uptime: uptime}
}

// InfoField returns the rest of the line that has label in a reply to INFO.
func InfoField(info, label string) string {
	_, rest, _ := strings.Cut(info, label)
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// InfoScript asks for a section of INFO. On a cluster, only a key takes it to the right shard.
const InfoScript = `return redis.pcall('info', ARGV[1])`

// Guard decides whether a server that may have restarted has a vote.
type Guard interface {
	// Asks reports whether node i should be asked for its Info.
	Asks(i int) bool
	// Judge returns nil if the server, on node i, has a vote for a lock that needs minUptime. Otherwise
	// it returns a [*GuardedError], or the cause of the node's failure. If that is not yet certain,
	// it also returns a function that waits for the final word, for two timeouts or so.
	Judge(i int, server Info, minUptime int64, timeout time.Duration) (final func() error, doubt error)
}

// GuardedError is the cause for a node that started so recently that it may have forgotten a lock.
type GuardedError struct {
	Left time.Duration // until it votes
}

func (*GuardedError) Error() string { return "it restarted too recently for the restart guard" }
