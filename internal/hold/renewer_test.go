package hold

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	span   = 30 * time.Second
	period = span * 32 / 100 // of renewals
)

var errGone = errors.New("gone")

func begin() *Hold {
	h := new(Hold)
	h.Begin(time.Now(), span, 100)
	return h
}

// keep keeps a new hold alive, and reports the time of each renewal.
func keep(ctx context.Context, renew func(*Hold) error) (*Hold, context.Context, chan time.Duration) {
	h := begin()
	renewals := make(chan time.Duration, 100)
	job, _ := h.Keep(ctx, Plan{
		Open: context.Background(),
		Span: span,
		Renew: func() error {
			renewals <- time.Since(h.Acquired)
			return renew(h)
		},
		Lapsed: func() error { return errGone },
		GiveUp: func(cause error) { h.Lose(cause) },
	})
	return h, job, renewals
}

func succeed(h *Hold) error {
	h.Extend(time.Now().Add(span), true)
	return nil
}

func TestRenewalGoesOnUntilRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		h, first, renewals := keep(ctx, succeed)
		second, _ := h.Keep(t.Context(), Plan{})
		cancel()
		require.Error(t, first.Err())
		for i := range 5 {
			require.Equal(t, time.Duration(i+1)*period, <-renewals)
		}
		require.NoError(t, second.Err())

		require.Equal(t, Live, h.Release(errGone))
		require.Equal(t, context.Canceled, context.Cause(second))
		time.Sleep(2 * span)
		require.Empty(t, renewals)
	})
}

func TestAFailedRenewalIsRetriedSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, job, renewals := keep(t.Context(), func(*Hold) error { return nil })
		require.Equal(t, period, <-renewals)
		require.Equal(t, period+span/30, <-renewals)
		<-job.Done()
	})
}

func TestTheJobEndsBeforeTheValidityWhileARenewalHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, job, _ := keep(t.Context(), func(*Hold) error {
			<-t.Context().Done()
			return nil
		})
		<-job.Done()
		require.Equal(t, errGone, context.Cause(job))
		require.Equal(t, span/10, time.Until(h.Until()))
		require.Equal(t, Lost, h.Extend(time.Now().Add(span), true), "a loss is final")
	})
}

func TestNoExtensionAfterTheValidity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := begin()
		time.Sleep(span)
		require.Equal(t, Lost, h.Extend(time.Now().Add(span), true))
		require.Equal(t, Lost, h.State())
	})
}
