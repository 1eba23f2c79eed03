package compat

// As in format_test.go, these tests take no name or value from the library.

import (
	"encoding/base64"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

const (
	jobKey     = "locks:job"
	jobQueue   = "locks:job:redlock:queue{locks:job}"
	jobReaders = "locks:job:redlock:readers{locks:job}"
	jobWriter  = "locks:job:redlock:writer{locks:job}"
	hasReaders = "00000000000000000000000000000000:readers"
	theirToken = "0123456789abcdef0123456789abcdef:other"
)

func TestFormatOfReaders(t *testing.T) {
	s, ctx := newStore(t), rig.Context(t)
	r := s.another()
	long := r.NewReadMutex("job", redlock.WithOwner("host:7"))
	short := r.NewReadMutex("job", redlock.WithTTL(time.Minute))
	require.NoError(t, long.Lock(ctx))
	require.NoError(t, short.Lock(ctx))

	s.hasOnly(map[string]string{jobKey: "string", jobReaders: "zset"})
	assert.Equal(t, hasReaders, s.value(jobKey))
	assert.Regexp(t, `^[0-9a-f]{32}:host:7$`, long.Token())
	assert.Equal(t, []string{short.Token(), long.Token()}, s.ZRange(ctx, jobReaders, 0, -1).Val())
	expiry := time.UnixMilli(int64(s.ZScore(ctx, jobReaders, long.Token()).Val()))
	assert.WithinRange(t, expiry.Add(-time.Hour), s.since.Truncate(time.Millisecond), time.Now())
	s.expires(jobKey, time.Hour)
	s.expires(jobReaders, time.Hour)

	require.NoError(t, long.Unlock(ctx))
	s.expires(jobKey, time.Minute)
	s.expires(jobReaders, time.Minute)
	require.NoError(t, short.Unlock(ctx))
	s.hasOnly(map[string]string{})
}

func TestFormatOfAWriterThatWaitsForReaders(t *testing.T) {
	s, ctx := newStore(t), rig.Context(t)
	reader := s.another().NewReadMutex("job")
	writer := s.another().NewMutex("job", redlock.WithRetryDelay(time.Minute, 2*time.Minute))
	require.NoError(t, reader.Lock(ctx))
	locked := lockLater(t, writer)

	s.hasOnly(map[string]string{jobKey: "string", jobReaders: "zset", jobQueue: "zset", jobWriter: "string"})
	channel := s.waiter(jobQueue)
	assert.Equal(t, channel, s.value(jobWriter))
	s.expires(jobWriter, 4*time.Minute+rig.Patience) // twice the longest retry delay, and a node timeout

	s.awaitListener(channel)
	next := s.overhear(channel)
	require.NoError(t, reader.Unlock(ctx))
	assert.Equal(t, jobKey, next())
	require.NoError(t, <-locked)
	assert.Equal(t, writer.Token(), s.value(jobKey))
}

func TestFormatOfAReaderThatWaits(t *testing.T) {
	s, ctx := newStore(t), rig.Context(t)
	writer := s.another().NewMutex("job")
	require.NoError(t, writer.Lock(ctx))
	locked := lockLater(t, s.another().NewReadMutex("job"))

	s.hasOnly(map[string]string{jobKey: "string", jobQueue: "zset"})
	channel := s.waiter(jobQueue)
	assert.Regexp(t, `^locks::redlock:wake:[0-9a-f]{32}:read$`, channel)
	s.awaitListener(channel)
	next := s.overhear(channel)
	require.NoError(t, writer.Unlock(ctx))
	assert.Equal(t, jobKey, next())
	require.NoError(t, <-locked)
}

// Here the test plays the readers and the writer of another release.
func TestFormatOfReadersIsReadAsItIsWritten(t *testing.T) {
	const theirs = "locks::redlock:wake:0123456789abcdef0123456789abcdef"
	s, ctx := newStore(t), rig.Context(t)
	do(t, s.Client, "set", jobKey, hasReaders)
	do(t, s.Client, "zadd", jobReaders, time.Now().Add(2*time.Hour).UnixMilli(), theirToken)
	r := s.another()
	reader := r.NewReadMutex("job")
	require.NoError(t, reader.TryLock(ctx))
	require.NoError(t, reader.Unlock(ctx))
	s.expires(jobKey, 2*time.Hour)

	do(t, s.Client, "set", jobWriter, theirs)
	do(t, s.Client, "zadd", jobQueue, 1, theirs)
	require.ErrorIs(t, reader.TryLock(ctx), redlock.ErrTaken)
}

func TestFormatOfPermits(t *testing.T) {
	const slot0, slot1 = "locks:job:redlock:slot:0{locks:job}", "locks:job:redlock:slot:1{locks:job}"
	const queue = "locks:job:redlock:slots{locks:job}"
	s, ctx := newStore(t), rig.Context(t)
	do(t, s.Client, "set", slot0, theirToken, "px", time.Hour.Milliseconds())
	holder, waiter := s.another().NewPermit("job", 2), s.another().NewPermit("job", 2)
	require.NoError(t, holder.TryLock(ctx))
	assert.Equal(t, holder.Token(), s.value(slot1))
	s.expires(slot1, time.Hour)
	locked := lockLater(t, waiter)

	s.hasOnly(map[string]string{slot0: "string", slot1: "string", queue: "zset"})
	channel := s.waiter(queue)
	assert.Regexp(t, `^locks::redlock:wake:[0-9a-f]{32}$`, channel)
	s.expires(queue, 2*time.Hour+5*time.Second)

	s.awaitListener(channel)
	next := s.overhear(channel)
	require.NoError(t, holder.Unlock(ctx))
	assert.Equal(t, slot1, next())
	require.NoError(t, <-locked)
	require.NoError(t, waiter.Unlock(ctx))
	s.hasOnly(map[string]string{slot0: "string"})
}

func TestFormatOfAHandoff(t *testing.T) {
	const receipt = "locks:job:redlock:adopted:0123456789abcdef0123456789abcdef{locks:job}"
	ticketFor := func(token string) string {
		return "redlock1.bG9ja3M6am9i." + base64.RawURLEncoding.EncodeToString([]byte(token))
	}
	s, ctx := newStore(t), rig.Context(t)
	do(t, s.Client, "set", jobKey, theirToken, "px", time.Hour.Milliseconds())
	// This label makes base64url differ from plain base64, and would need padding.
	m := s.another().NewMutex("job", redlock.WithTTL(time.Minute), redlock.WithOwner("???~"))
	require.NoError(t, m.Adopt(ctx, ticketFor(theirToken)))

	s.hasOnly(map[string]string{jobKey: "string", receipt: "string"})
	token := m.Token()
	assert.Equal(t, token, s.value(jobKey))
	s.expires(jobKey, time.Minute)
	assert.Equal(t, "1", s.value(receipt))
	s.expires(receipt, time.Hour)

	ticket, err := m.Handoff()
	require.NoError(t, err)
	assert.Equal(t, ticketFor(token), ticket)
}

func TestFormatOfSeveralNames(t *testing.T) {
	s, ctx := newStore(t), rig.Context(t)
	do(t, s.Client, "set", "locks:a10", theirToken, "px", time.Hour.Milliseconds())
	m := s.another().NewMultiMutex([]string{"a9", "a10", "B"})
	locked := make(chan error, 1)
	go func() { locked <- m.Lock(ctx) }()

	// In bytewise order, B comes before a10 and a9 after it.
	const queue = "locks:a10:redlock:queue{locks:a10}"
	s.hasOnly(map[string]string{"locks:B": "string", "locks:a10": "string", queue: "zset"})
	channel := s.waiter(queue)
	s.awaitListener(channel)
	do(t, s.Client, "eval", "redis.call('del', KEYS[1], KEYS[2]) return redis.call('publish', ARGV[1], KEYS[1])",
		2, "locks:a10", queue, channel)
	require.NoError(t, <-locked)

	fence, err := m.Fence(ctx)
	require.NoError(t, err)
	for _, key := range []string{"locks:B", "locks:a10", "locks:a9"} {
		assert.Regexp(t, `^[0-9a-f]{32}$`, s.value(key))
		assert.Equal(t, strconv.FormatInt(fence, 10), s.value(key+":redlock:fence{"+key+"}"))
	}
}
