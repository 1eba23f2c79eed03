package main

import (
	"context"
	"errors"

	"github.com/redlock/redlock"
)

var errBusy = errors.New("the index is being rebuilt")

// reindex calls rebuild, unless another process is rebuilding the index.
func reindex(ctx context.Context, locks *redlock.Redlock, rebuild func(context.Context) error) (err error) {
	mu := locks.NewMutex("reindex")
	switch err := mu.TryLock(ctx); {
	case errors.Is(err, redlock.ErrTaken):
		return errBusy
	case err != nil:
		return err
	}
	defer func() { err = errors.Join(err, mu.Unlock(ctx)) }()
	return rebuild(mu.KeepAlive(ctx))
}
