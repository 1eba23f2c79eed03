package compat

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

func TestTheACLForListAndRevoke(t *testing.T) {
	admins, ctx := start(t, 1), rig.Context(t)
	holder := open(t, connect(admins, redis.Options{}))
	require.NoError(t, holder.NewMutex("job").Lock(ctx))
	require.NoError(t, holder.NewPermit("pool", 2).Lock(ctx))
	do(t, admins[0], "zadd", "locks:job:redlock:queue{locks:job}", 1, "a waiter")
	do(t, admins[0], "set", "beyond the ACL", "data", "ex", 9000)
	require.Equal(t, " +scan +getrange +zcard", documentedAddition(t, "List"))
	user := func(rules string) *redlock.Redlock {
		setUser(t, admins, documentedACL(t, "locks-full")+documentedAddition(t, "List")+" "+rules)
		return openerOf(t, admins, redis.Options{Username: "locks-full", Password: password})()
	}
	names := func(err error, command string) {
		t.Helper()
		require.ErrorIs(t, err, redlock.ErrNoQuorum)
		assert.Regexp(t, `(?i)\b`+command+`\b`, err.Error())
	}
	for command := range strings.FieldsSeq("scan getrange pttl get evalsha") {
		_, err := user("-"+command).List(ctx, "")
		names(err, command)
	}
	for command := range strings.FieldsSeq("get set evalsha pttl") {
		names(user("-"+command).Revoke(ctx, "job"), command)
	}
	for rules, waiters := range map[string]int{"": 1, "-zcard": 0} {
		list, err := user(rules).List(ctx, "")
		require.NoError(t, err)
		require.Len(t, list, 2)
		assert.Equal(t, waiters, list[0].Waiters)
		assert.False(t, list[0].Revoked)
	}

	require.NoError(t, holder.NewMutex("daily", redlock.WithMinHold(time.Hour)).Do(ctx, rig.Work(0)))
	names(user("-del").Revoke(ctx, "daily"), "del")
	setUser(t, admins, documentedACL(t, "locks-min")+" +pttl")
	smallest := openerOf(t, admins, redis.Options{Username: "locks-min", Password: password})()
	require.NoError(t, smallest.Revoke(ctx, "job"))
	require.NoError(t, smallest.Revoke(ctx, "daily"))
	awaitFree(t, "daily", admins)
	require.NoError(t, smallest.ForceUnlock(ctx, "job"))
	awaitFree(t, "job", admins)
}

func TestListAndRevokeOnACluster(t *testing.T) {
	t.Parallel()
	shards, ctx := startCluster(t, 2), rig.Context(t)
	r := open(t, []*redis.ClusterClient{shards.client(0)})
	names, used := []string{"a", "b", "c", "d", "{a}:job"}, map[*redis.Client]bool{}
	for _, name := range names {
		_, owner, _ := shards.locate(t, name)
		used[owner] = true
		require.NoError(t, r.NewMutex(name, redlock.WithMinHold(time.Hour)).Do(ctx, rig.Work(0)))
		require.NoError(t, r.Revoke(ctx, name))
		require.NoError(t, r.NewMutex(name).TryLock(ctx))
		require.NoError(t, r.Revoke(ctx, name))
		require.NoError(t, r.NewPermit(name, 3).TryLock(ctx))
	}
	require.Len(t, used, len(shards))
	list, err := open(t, []*redis.ClusterClient{shards.client(1)}).List(ctx, "")
	require.NoError(t, err)
	require.Len(t, list, len(names))
	for i, s := range list {
		assert.Equal(t, []any{names[i], true, 1}, []any{s.Name, s.Revoked, s.Permits})
	}
}

// The first release is staged by the commands and scripts that it sends.
func TestRevokeMeetsAHolderOfTheFirstRelease(t *testing.T) {
	const key, token = "locks:job", "0123456789abcdef0123456789abcdef:old"
	s, ctx := newStore(t), rig.Context(t)
	set := func() bool { return s.Do(ctx, "set", key, token, "nx", "px", 3600000).Err() == nil }
	vote := func(script string, keys []string, args ...any) int64 {
		votes, err := s.Eval(ctx, script, keys, args...).Int64Slice()
		require.NoError(t, err)
		return votes[0]
	}
	extend := func() int64 { return vote(firstExtend, []string{key}, 0, 3600000, token) }
	release := func(minHold int) int64 {
		return vote(firstRelease, []string{key, "locks:job:redlock:queue{locks:job}"}, 0, minHold, "locks::redlock:wake:old", 0, token)
	}
	require.True(t, set())
	require.EqualValues(t, 1, extend())

	require.NoError(t, s.another().Revoke(ctx, "job"))
	assert.Zero(t, extend())
	assert.False(t, set(), "a repair finds no room")
	assert.Zero(t, release(0))
	assert.Zero(t, release(1))
	assert.Equal(t, "00000000000000000000000000000002:old", s.value(key))
	assert.InDelta(t, time.Hour, s.PTTL(ctx, key).Val(), float64(time.Since(s.since)+time.Millisecond))

	// Its minimum hold keeps the token, so it cannot be told from work that goes on.
	do(t, s.Client, "del", key)
	require.True(t, set())
	require.EqualValues(t, 1, release(7200000))
	require.NoError(t, s.another().Revoke(ctx, "job"))
	assert.Greater(t, s.PTTL(ctx, key).Val(), time.Hour)
}
