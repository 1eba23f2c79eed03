package rig

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/format"
)

// On returns the nodes' admin clients.
func (f *Fleet) On(nodes ...int) (clients []*redis.Client) {
	for _, i := range f.numbers(nodes) {
		clients = append(clients, f.Admin[i])
	}
	return clients
}

// Run sends a command, whose words are split at spaces, to the nodes.
func (f *Fleet) Run(command string, nodes ...int) {
	f.T.Helper()
	var args []any
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	for _, c := range f.On(nodes...) {
		require.NoError(f.T, c.Do(f.Ctx, args...).Err(), command)
	}
}

// Set stores a value that does not expire on the nodes. An empty one deletes the key.
func (f *Fleet) Set(key, value string, nodes ...int) {
	f.T.Helper()
	for _, c := range f.On(nodes...) {
		if value == "" {
			require.NoError(f.T, c.Del(f.Ctx, key).Err())
		} else {
			require.NoError(f.T, c.Set(f.Ctx, key, value, 0).Err())
		}
	}
}

// Values returns what each of the nodes has under key; "" stands for no key.
func (f *Fleet) Values(key string, nodes ...int) (values []string) {
	f.Settle()
	for _, c := range f.On(nodes...) {
		values = append(values, c.Get(f.Ctx, key).Val())
	}
	return values
}

// RequireValue checks that the nodes have value under key now.
func (f *Fleet) RequireValue(key, value string, nodes ...int) {
	f.T.Helper()
	values := f.Values(key, nodes...)
	require.Equal(f.T, slices.Repeat([]string{value}, len(values)), values)
}

// RequireTTL checks that key expires after least to most on every node.
func (f *Fleet) RequireTTL(key string, least, most time.Duration) {
	f.T.Helper()
	f.Settle()
	for _, c := range f.Admin {
		left := c.PTTL(f.Ctx, key).Val()
		require.True(f.T, least <= left && left <= most, "%s expires in %v, not in %v to %v", key, left, least, most)
	}
}

// Await waits until cond holds on each of the nodes in turn.
func (f *Fleet) Await(what string, cond func(*redis.Client) bool, nodes ...int) {
	f.T.Helper()
	f.Settle()
	for _, i := range f.numbers(nodes) {
		Eventually(f.T, fmt.Sprint(what, " on node ", i), func() bool { return cond(f.Admin[i]) })
	}
}

// AwaitValue waits until the nodes have value under key; "" stands for no key.
func (f *Fleet) AwaitValue(key, value string, nodes ...int) {
	f.T.Helper()
	f.Await(fmt.Sprintf("%q is %q", key, value), func(c *redis.Client) bool {
		got, err := c.Get(f.Ctx, key).Result()
		return got == value && (err == nil || errors.Is(err, redis.Nil))
	}, nodes...)
}

// Keys returns a node's keys, apart from the restart guard's records, which outlast every lock.
func Keys(t *testing.T, c *redis.Client) []string {
	t.Helper()
	keys, err := c.Keys(t.Context(), "*").Result()
	require.NoError(t, err)
	return slices.DeleteFunc(keys, func(key string) bool {
		return strings.HasSuffix(key, format.FoundersKey("")) || strings.Contains(key, format.ServerKey("", 0))
	})
}

// AwaitEmpty waits until the nodes have no Keys.
func (f *Fleet) AwaitEmpty(nodes ...int) {
	f.T.Helper()
	f.Await("no key is left", func(c *redis.Client) bool { return len(Keys(f.T, c)) == 0 }, nodes...)
}

// AwaitQueued waits until n waiters that listen are in key's queue.
func (f *Fleet) AwaitQueued(key string, n int, nodes ...int) {
	f.T.Helper()
	f.Await(fmt.Sprint(n, " wait for ", key), func(c *redis.Client) bool {
		listening := 0
		for _, channel := range c.ZRange(f.Ctx, format.QueueKey(key), 0, -1).Val() {
			listening += int(c.PubSubNumSub(f.Ctx, channel).Val()[channel])
		}
		return listening == n
	}, nodes...)
}

// Calls returns how often a real server has run command, in scripts too, since it
// started or since CONFIG RESETSTAT. In fake time, use [Wires.Count].
func (f *Fleet) Calls(c *redis.Client, command string) int {
	f.T.Helper()
	require.False(f.T, f.fake(), "only real servers count their commands")
	stats, err := c.Info(f.Ctx, "commandstats").Result()
	require.NoError(f.T, err)
	_, rest, _ := strings.Cut(stats, "cmdstat_"+command+":calls=")
	count, _, _ := strings.Cut(rest, ",")
	n, _ := strconv.Atoi(count)
	return n
}

// StandIn puts a channel last in key's queue on node 0, with nobody behind it to try for the lock.
func (f *Fleet) StandIn(key, channel string) <-chan *redis.Message {
	f.T.Helper()
	sub := f.Admin[0].Subscribe(f.Ctx, channel)
	f.T.Cleanup(func() { _ = sub.Close() })
	_, err := sub.Receive(f.Ctx)
	require.NoError(f.T, err)
	f.Run(fmt.Sprint("zadd ", format.QueueKey(key), " ", time.Now().UnixMicro(), " ", channel), 0)
	return sub.Channel()
}
