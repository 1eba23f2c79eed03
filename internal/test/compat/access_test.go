package compat

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

func TestProtocolsAndSizes(t *testing.T) {
	admins := start(t, 5)
	for _, protocol := range []int{2, 3} {
		for _, n := range []int{5, 4, 3, 1} { // the first Redlock decides who the founders are
			t.Run(fmt.Sprintf("RESP%d on %d", protocol, n), func(t *testing.T) {
				cycle(t, t.Name(), openerOf(t, admins[:n], redis.Options{Protocol: protocol}), admins[:n])
			})
		}
	}
}

func TestPassword(t *testing.T) {
	locked := start(t, 3, "--requirepass", password)
	admins := connect(locked, redis.Options{Password: password})
	for _, c := range admins {
		t.Cleanup(func() { _ = c.Close() })
	}
	cycle(t, "job", openerOf(t, admins, redis.Options{Password: password}), admins)

	for _, protocol := range []int{2, 3} {
		another := openerOf(t, admins[:1], redis.Options{Password: "not-" + password, Protocol: protocol})
		expect(t, another(), false, redlock.ProblemCredentials)
		failsAtOnce(t, another, "WRONGPASS")
	}
}

// A server quotes the arguments of a command that it does not know.
func TestPasswordForAServerWithoutAuth(t *testing.T) {
	admins := start(t, 1, "--rename-command", "hello", "hidden1", "--rename-command", "auth", "hidden2")
	another := openerOf(t, admins, redis.Options{Password: password})
	expect(t, another(), false, redlock.ProblemCredentials)
	failsAtOnce(t, another, "unknown command")
}

// failsAtOnce shows that Lock gives up after one attempt, and tells no password.
func failsAtOnce(t *testing.T, another opener, cause string) {
	t.Helper()
	events := make(chan redlock.Event, 64)
	err := another(redlock.WithObserver(func(e redlock.Event) { events <- e })).NewMutex("job").Lock(rig.Context(t))
	require.ErrorIs(t, err, redlock.ErrNoQuorum)
	require.ErrorContains(t, err, cause)
	assert.NotContains(t, err.Error(), password)
	for e := range events {
		assert.NotContains(t, e.LogValue().String(), password)
		if e.Kind == redlock.EventNotAcquired {
			assert.Equal(t, 1, e.Attempts)
			return
		}
	}
}

// Servers have been set up with these users, so they must keep working.
const (
	releasedMinACL  = "ACL SETUSER locks-min reset on >PASSWORD ~locks:* resetchannels +set +get +del +pexpire +eval +evalsha"
	releasedFullACL = "ACL SETUSER locks-full reset on >PASSWORD ~locks:* resetchannels &locks:* +set +get +del +pexpire +eval +evalsha" +
		" +zadd +zrem +zpopmin +publish +subscribe +pttl +info +ping"
)

// The other tests take their users from the manual.
func TestTheManualHasTheReleasedACLs(t *testing.T) {
	assert.Equal(t, releasedMinACL+" +info +ping", documentedACL(t, "locks-min"))
	assert.Equal(t, releasedFullACL+" +zrank", documentedACL(t, "locks-full"))
}

// documented returns the first group of the line in the manual that matches pattern.
func documented(t *testing.T, pattern string) string {
	t.Helper()
	manual, err := os.ReadFile("../../../docs/operations.md")
	require.NoError(t, err)
	match := regexp.MustCompile(`(?m)^` + pattern).FindSubmatch(manual)
	require.NotEmpty(t, match, pattern)
	return string(match[1])
}

// documentedACL returns the command in the manual that sets up this user.
func documentedACL(t *testing.T, user string) string {
	t.Helper()
	return documented(t, `(ACL SETUSER `+user+` .*)$`)
}

// documentedAddition returns the rules that the manual adds to the full user for a kind of lock.
func documentedAddition(t *testing.T, kind string) string {
	t.Helper()
	return " " + documented(t, `\| `+kind+" \\| `(\\+[^`]*)`")
}

func setUser(t *testing.T, admins []*redis.Client, command string) {
	t.Helper()
	var args []any
	for word := range strings.FieldsSeq(strings.ReplaceAll(command, "PASSWORD", password)) {
		args = append(args, word)
	}
	for _, c := range admins {
		do(t, c, args...)
	}
}

func TestFullACL(t *testing.T) {
	admins := start(t, 3)
	setUser(t, admins, documentedACL(t, "locks-full"))
	cycle(t, "job", openerOf(t, admins, redis.Options{Username: "locks-full", Password: password}), admins)

	denials, err := admins[0].ACLLog(t.Context(), 100).Result()
	require.NoError(t, err)
	for _, d := range denials { // from go-redis's handshake, and what the guard and Inspect can do without
		assert.Regexp(t, `^(client|config|zcard)`, d.Object)
	}
}

// Without ZRANK, a waiter does not know how many are ahead of it.
func TestReleasedFullACL(t *testing.T) {
	admins := start(t, 3)
	setUser(t, admins, releasedFullACL)
	cycle(t, "job", openerOf(t, admins, redis.Options{Username: "locks-full", Password: password}), admins)
}

func TestSmallestACL(t *testing.T) {
	t.Run("documented", func(t *testing.T) {
		smallestACL(t, documentedACL(t, "locks-min"), redlock.ProblemLimited, redlock.ProblemLimited)
	})
	t.Run("released", func(t *testing.T) { // which denies INFO, so the guard cannot work
		smallestACL(t, releasedMinACL, redlock.ProblemLimited, redlock.ProblemLimited, redlock.ProblemPersistence, redlock.ProblemUnknown)
	})
}

func smallestACL(t *testing.T, acl string, problems ...redlock.ProblemKind) {
	admins := start(t, 3)
	setUser(t, admins, acl)
	user := redis.Options{Username: "locks-min", Password: password}
	another, ctx := openerOf(t, admins, user), rig.Context(t)
	holder := another().NewMutex("job")
	waiter := another().NewMutex("job", polling)

	require.NoError(t, holder.TryLock(ctx))
	require.ErrorIs(t, waiter.TryLock(ctx), redlock.ErrTaken)
	require.NoError(t, holder.Extend(ctx))
	_, err := holder.Fence(ctx)
	require.NoError(t, err)
	require.NoError(t, another().Ping(ctx))
	_, held, err := another().Holder(ctx, "job")
	require.NoError(t, err)
	assert.True(t, held)
	polled := make(chan error, 1)
	go func() { polled <- waiter.Lock(ctx) }()
	rig.Eventually(t, "the waiter is denied its entry in the queue", func() bool {
		return slices.ContainsFunc(admins[0].ACLLog(ctx, 100).Val(), func(d *redis.ACLLogEntry) bool {
			return d.Object == "zadd" && d.Context == "lua"
		})
	})
	require.NoError(t, holder.Unlock(ctx))
	require.NoError(t, <-polled)
	require.NoError(t, waiter.Unlock(ctx))
	awaitFree(t, "job", admins)

	expect(t, open(t, connect(admins[:1], user)), true, problems...)
}

func TestSmallestACLHasNothingToSpare(t *testing.T) {
	admins := start(t, 1)
	const acl = releasedMinACL // the manual adds only what the guard and the pings need
	commands := regexp.MustCompile(`\+\S+`).FindAllString(acl, -1)
	require.NotEmpty(t, commands)
	for _, command := range commands {
		setUser(t, admins, acl+" -"+command[1:])
		do(t, admins[0], "script", "flush")
		m := open(t, connect(admins, redis.Options{Username: "locks-min", Password: password})).NewMutex(command)
		ctx := rig.Context(t)
		require.Error(t, errors.Join(m.Lock(ctx), m.Extend(ctx), m.Unlock(ctx)), "without %s", command)
	}
}

// A release also names the lock's queue, and a poll the waiting writer's key.
func TestOnlyTheLocksOwnKeyIsAllowed(t *testing.T) {
	t.Parallel()
	narrow := start(t, 3)
	setUser(t, narrow, "ACL SETUSER narrow on >PASSWORD ~*:lock &* +@all")
	// To a plain client, a cluster's only shard is like a proxy. Braces that form no
	// hash tag put each of a lock's keys in a slot of its own.
	shard := startCluster(t, 1)
	require.ErrorContains(t, shard[0].Exists(t.Context(), prefix+"{}:lock", format.QueueKey(prefix+"{}:lock")).Err(), "CROSSSLOT")

	for name, admins := range map[string][]*redis.Client{"job:lock": narrow, "{}:lock": shard} {
		user := redis.Options{}
		if name == "job:lock" {
			user = redis.Options{Username: "narrow", Password: password}
		}
		another, ctx := openerOf(t, admins, user), rig.Context(t)
		holder, waiter := another().NewMutex(name), another().NewMutex(name, polling)
		require.NoError(t, holder.Lock(ctx))
		require.NoError(t, holder.Extend(ctx))
		require.ErrorIs(t, waiter.TryLock(ctx), redlock.ErrTaken)

		do(t, admins[0], "config", "resetstat")
		polled := lockLater(t, waiter)
		rig.Eventually(t, "the waiter polls", func() bool {
			var calls int
			_, _ = fmt.Sscanf(admins[0].InfoMap(ctx, "commandstats").Item("Commandstats", "cmdstat_get"), "calls=%d", &calls)
			return calls >= 3
		})
		require.NoError(t, holder.Unlock(ctx))
		require.NoError(t, <-polled)
		require.NoError(t, waiter.Unlock(ctx))
		awaitFree(t, name, admins)
	}
}
