package diagnose

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/node"
)

// facts is what a node said.
type facts struct {
	roundTrip time.Duration     // of a command on an open connection
	connect   time.Duration     // of a command on a new connection; 0 if unknown
	errs      map[string]error  // by the command's name, in lower case
	settings  map[string]string // the fields of INFO and CONFIG GET
	shard     bool              // other shards of its cluster have some of the names
	run       node.Info
	guarded   *node.GuardedError // nil unless the restart guard gives it no vote
}

// reader talks to go-redis directly, so that it neither believes nor changes what
// the locks know of the node.
type reader struct {
	node.Server
	Config
	index int
	key   string        // also serves as the channel
	limit time.Duration // for each step
}

// read returns an error if the node serves no command.
func (r reader) read(ctx context.Context) (facts, error) {
	f := facts{roundTrip: r.limit, errs: map[string]error{}, settings: map[string]string{}}
	ping := []any{"ping"}
	if r.Cluster { // PING would go to a new shard, and a cold connection, each time
		ping = []any{"get", r.key}
	}
	for range 3 { // the first opens the connection, and a hiccup may spoil another
		start := time.Now()
		if _, err := r.send(ctx, map[string][]any{"ping": ping}); err != nil {
			return f, err
		}
		f.roundTrip = min(f.roundTrip, time.Since(start))
	}

	replies, err := r.send(ctx, r.commands())
	if err != nil {
		return f, err
	}
	for name, reply := range replies {
		if err := reply.Err(); !errors.Is(err, redis.Nil) && !redis.HasErrorPrefix(err, "NOSCRIPT") {
			f.errs[name] = node.Redact(err)
		}
	}
	info, _ := replies["info"].Text()
	for line := range strings.Lines(info) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		f.settings[name] = value
	}
	maps.Copy(f.settings, node.Fields(replies["config"].Val()))
	if f.run = node.ParseInfo(replies["info"].Result()); f.run.Err == nil && r.MinUptime > 0 {
		f.guarded, _ = node.Within(ctx, func() (*node.GuardedError, error) { return r.askGuard(f.run), nil })
	}

	if f.run.ID == "" && f.settings["run_id"] == "0" { // some hosted services say that for every server
		delete(f.settings, "run_id")
	}
	f.shard = f.settings["cluster_enabled"] != "0" && errors.Is(r.CheckWhole(ctx, r.Prefix, r.limit), node.ErrShard)

	// A subscription opens a new connection, however many the pool has. A slow one
	// gets a second chance, in case it was a hiccup.
	for range 2 {
		start := time.Now()
		err := r.subscribe(ctx)
		f.errs["subscribe"] = err
		if err == nil || node.Denied(err) {
			// A client's first connections take one more round trip, in which go-redis
			// asks whether the server has maintenance notifications.
			f.connect = time.Since(start) + f.roundTrip
		}
		if f.connect < r.NodeTimeout {
			break
		}
	}
	return f, nil
}

func (r reader) askGuard(server node.Info) *node.GuardedError {
	final, doubt := r.Guard.Judge(r.index, server, &node.Op{Key: r.key, Timeout: r.NodeTimeout, Deadline: time.Now().Add(r.limit), MinUptime: r.MinUptime, ReadOnly: true})
	if final != nil {
		doubt = final()
	}
	guarded, _ := errors.AsType[*node.GuardedError](doubt)
	return guarded
}

// commands returns those that a Mutex, its wake-ups and Inspect need, and those that read the settings.
func (r reader) commands() map[string][]any {
	commands := map[string][]any{
		"set":     {"set", r.key, "", "xx", "px", 1},
		"get":     {"get", r.key},
		"del":     {"del", r.key},
		"pexpire": {"pexpire", r.key, 1},
		"pttl":    {"pttl", r.key},
		"zadd":    {"zadd", r.key, "xx", 0, ""},
		"zrem":    {"zrem", r.key, ""},
		"zpopmin": {"zpopmin", r.key},
		"publish": {"publish", r.key, ""},
		"eval":    {"eval", "return 1", 1, r.key},
		"evalsha": {"evalsha", strings.Repeat("0", 40), 1, r.key}, // NOSCRIPT shows that it is allowed
		"info":    {"info"},
		"config":  {"config", "get", "*append*"},
	}
	if r.Cluster { // only a key takes INFO to the same shard as the rest
		commands["info"] = []any{"eval", node.InfoScript, 1, r.key, "default"}
	}
	return commands
}

// send runs one step's commands.
func (r reader) send(ctx context.Context, commands map[string][]any) (map[string]*redis.Cmd, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.limit, node.ErrTimeout)
	defer cancel()
	return node.Query(ctx, r.Client, commands)
}

// subscribe waits until the node has confirmed a subscription, and ends it.
func (r reader) subscribe(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, r.limit, node.ErrTimeout)
	defer cancel()
	_, err := node.Within(ctx, func() (any, error) {
		sub := r.Client.Subscribe(ctx, r.key)
		defer sub.Close()
		return sub.ReceiveTimeout(ctx, r.limit)
	})
	return err
}
