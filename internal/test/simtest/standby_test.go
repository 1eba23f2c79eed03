package simtest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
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
