package simtest

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

var badCertOrPassword = map[string]error{
	"certificate": &tls.CertificateVerificationError{Err: x509.UnknownAuthorityError{}},
	"password":    rig.ReplyError("WRONGPASS invalid username-password pair or user is disabled."),
	"no password": rig.ReplyError("NOAUTH Authentication required."),
}

// failWith fails all of p's pipelines with err, for d.
func failWith(p *rig.Process, err error, d time.Duration) {
	p.Wires.Intercept(func([]redis.Cmder) error { return err })
	time.AfterFunc(d, func() { p.Wires.Intercept(nil) })
}

// lead returns a call that stands for the lock "job", and ends as soon as it leads.
func lead(p *rig.Process) func(context.Context) error {
	return func(ctx context.Context) error { return p.NewMutex("job").Lead(ctx, rig.Work(0)) }
}

func TestAStandbyOutlastsABadCertificateOrPassword(t *testing.T) {
	rig.SimulateEach(t, 3, badCertOrPassword, func(t *testing.T, f *rig.Fleet, cause error) {
		holder, p := f.Process().Lock("job", redlock.WithTTL(time.Hour)), f.Process()
		standby := f.Async(f.Ctx, lead(p))
		for _, outage := range []time.Duration{time.Second, 2 * ttl} {
			failWith(p, cause, outage)
			time.Sleep(outage + time.Second)
		}
		require.NoError(t, holder.Unlock(f.Ctx))
		(<-standby).Is(t, 2*ttl+3*time.Second)
		require.ErrorIs(t, p.Events(redlock.EventNodeDown)[0].Err, cause)
	})
}

func TestALeaderStandsAgainAfterABadCertificateOrPassword(t *testing.T) {
	rig.SimulateEach(t, 3, badCertOrPassword, func(t *testing.T, f *rig.Fleet, cause error) {
		p, terms := f.Process(), 0
		require.NoError(t, p.NewMutex("job").Lead(f.Ctx, func(ctx context.Context) error {
			if terms++; terms == 1 {
				failWith(p, cause, 2*ttl)
				<-ctx.Done()
			}
			return nil
		}))
		require.Equal(t, 2, terms)
	})
}

func TestACertificateOrPasswordThatWasNeverRightFailsAtOnce(t *testing.T) {
	rig.SimulateEach(t, 3, badCertOrPassword, func(t *testing.T, f *rig.Fleet, cause error) {
		p := f.ColdProcess()
		failWith(p, cause, time.Second)
		rig.Timed(f.Ctx, lead(p)).Is(t, 0, redlock.ErrNoQuorum)
	})
}

// commandsAtRest returns how many commands p sends to each node in the 10 s that begin 10 s from now.
func commandsAtRest(p *rig.Process) int64 {
	time.Sleep(10 * time.Second)
	sent := commands(p)
	time.Sleep(10 * time.Second)
	return sent.Load()
}

// With five nodes, the renewals of its subscriptions are a further command a second.
func TestAStandbyCostsUnderTenCommandsASecond(t *testing.T) {
	const mostForEachNode, roundTrip = 9 * 10 / 5, 10 * ms
	type end struct {
		free   func(*testing.T, *rig.Fleet, *redlock.Mutex) (freeAt time.Time)
		within time.Duration
	}
	rig.SimulateEach(t, 5, map[string]end{
		"a release": {func(t *testing.T, f *rig.Fleet, m *redlock.Mutex) time.Time {
			require.NoError(t, m.Unlock(f.Ctx))
			return time.Now()
		}, roundTrip/2 + roundTrip},
		"an expiry": {func(_ *testing.T, f *rig.Fleet, _ *redlock.Mutex) time.Time {
			return time.Now().Add(f.Admin[0].PTTL(f.Ctx, "job").Val())
		}, 3 * roundTrip},
		"another library's release": {func(_ *testing.T, f *rig.Fleet, _ *redlock.Mutex) time.Time {
			f.Run("del job")
			return time.Now()
		}, 1500*ms + 3*roundTrip},
	}, func(t *testing.T, f *rig.Fleet, e end) {
		holder, p := f.Process().Lock("job", redlock.WithTTL(25*time.Second)), f.Process().Delay(roundTrip)
		standby := f.Async(f.Ctx, p.NewMutex("job").Lock)
		require.LessOrEqual(t, commandsAtRest(p), int64(mostForEachNode))
		freeAt := e.free(t, f, holder)
		require.NoError(t, (<-standby).Err)
		require.LessOrEqual(t, time.Since(freeAt), e.within)
	})
}

func TestAWaiterInsideTheGuardPollsRarelyButEveryTwoSeconds(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		f.Restart()
		f.Async(f.Within(time.Minute), p.NewMutex("job", redlock.WithTTL(time.Hour)).Lock)
		time.Sleep(10 * time.Second)
		polls := p.Wires.Count("evalsha")
		time.Sleep(10 * time.Second)
		require.InDelta(t, 2*7, polls.Load(), 2, "with each poll, the guard reads its record")
	})
}

func TestAWaiterKeepsItsPollRateUnlessItIsAStandby(t *testing.T) {
	held := func(f *rig.Fleet) { f.Run("set job other ex 60") }
	waitWith := func(newMutex func(*rig.Process) *redlock.Mutex) func(*rig.Fleet, *rig.Process) *redlock.Mutex {
		return func(f *rig.Fleet, p *rig.Process) *redlock.Mutex { held(f); return newMutex(p) }
	}
	noQueue := func(f *rig.Fleet) { held(f); f.Set(format.QueueKey("job"), "no sorted set") }
	rig.SimulateEach(t, 1, map[string]func(*rig.Fleet, *rig.Process) *redlock.Mutex{
		"a delay of its own": waitWith(func(p *rig.Process) *redlock.Mutex {
			return p.NewMutex("job", redlock.WithRetryDelay(50*ms, 250*ms))
		}),
		"no subscription": waitWith(func(p *rig.Process) *redlock.Mutex {
			p.Clients[0].AddHook(noSubscribing{})
			return p.NewMutex("job")
		}),
		"no queue":              func(f *rig.Fleet, p *rig.Process) *redlock.Mutex { noQueue(f); return p.NewMutex("job") },
		"no queue, for readers": func(f *rig.Fleet, p *rig.Process) *redlock.Mutex { noQueue(f); return p.NewReadMutex("job") },
		"no expiry": func(f *rig.Fleet, p *rig.Process) *redlock.Mutex {
			f.Set("job", "other")
			return p.NewMutex("job")
		},
		"holders that change": func(f *rig.Fleet, p *rig.Process) *redlock.Mutex {
			for i := range 10 {
				time.AfterFunc(time.Duration(2*i)*time.Second, func() { f.Admin[0].Set(f.Ctx, "job", name(i), time.Minute) })
			}
			f.Settle()
			return p.NewMutex("job")
		},
		"a permit, whose holder may crash": func(f *rig.Fleet, p *rig.Process) *redlock.Mutex {
			f.Run("set " + format.SlotKey("job", 0) + " other ex 60")
			f.Run("set " + format.SlotKey("job", 1) + " " + format.MinHoldID + " ex 600")
			return p.NewPermit("job", 2)
		},
	}, func(t *testing.T, f *rig.Fleet, prepare func(*rig.Fleet, *rig.Process) *redlock.Mutex) {
		p := f.Process()
		waiter := f.Async(f.Within(21*time.Second), prepare(f, p).Lock)
		require.GreaterOrEqual(t, commandsAtRest(p), int64(2*10*time.Second/(250*ms)), "a script and INFO for each poll")
		rig.Only(t, (<-waiter).Err, context.DeadlineExceeded, redlock.ErrTaken)
	})
}

// noSubscribing is a go-redis hook whose new connections cannot send SUBSCRIBE.
type noSubscribing struct{}

func (noSubscribing) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (noSubscribing) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (noSubscribing) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		return noSubscribeConn{conn}, err
	}
}

type noSubscribeConn struct{ net.Conn }

func (c noSubscribeConn) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte("\nsubscribe\r")) {
		return 0, io.ErrClosedPipe
	}
	return c.Conn.Write(data)
}

// The holder has renewed its key on a minority only, so the lock is free long before that key expires.
func TestAStandbyTakesALockWhenAMajorityOfItsKeysHasExpired(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		for i, life := range []time.Duration{time.Minute, 2 * ttl, 2 * ttl} {
			require.NoError(t, f.Admin[i].Set(f.Ctx, "job", "other", life).Err())
		}
		result := rig.Timed(f.Ctx, f.Process().Delays(0, ms, 2*ms).NewMutex("job").Lock)
		require.NoError(t, result.Err)
		require.InDelta(t, 2*ttl, result.Took, float64(20*ms))
	})
}
