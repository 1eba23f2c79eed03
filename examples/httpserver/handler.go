package main

import (
	"context"
	"errors"
	"log"
	"net/http"

	"github.com/redlock/redlock"
)

// payHandler lets one request at a time, across all servers, call pay for an order.
// It does not stop a later request: pay must know that an order is paid.
func payHandler(locks *redlock.Redlock, pay func(ctx context.Context, order string) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, order := r.Context(), r.PathValue("id")
		mu := locks.NewMutex("order:" + order)
		switch err := mu.TryLock(ctx); {
		case errors.Is(err, redlock.ErrTaken):
			http.Error(w, "this order is being paid", http.StatusConflict)
			return
		case errors.Is(err, redlock.ErrInvalid): // the id is too long, for example
			http.Error(w, "bad order id", http.StatusBadRequest)
			return
		case err != nil:
			log.Print(err) // it names the nodes, so it is not for the client
			w.Header().Set("Retry-After", "1")
			http.Error(w, "try again later", http.StatusServiceUnavailable)
			return
		}
		defer func() {
			// This works even if the client has gone and ctx has ended.
			if err := mu.Unlock(ctx); err != nil {
				log.Print(err)
			}
		}()

		if err := pay(mu.KeepAlive(ctx), order); err != nil {
			log.Print(err)
			http.Error(w, "payment failed", http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	}
}
