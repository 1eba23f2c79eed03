package node

import (
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/redis/go-redis/v9"
)

// Query sends the commands to one server, in one pipeline and in any order, and returns their
// replies under the same names. It returns an error if the server failed, as opposed to a
// single command, or if ctx ends first.
//
// It is for rare questions about a server itself. It bypasses the [Group], so it neither
// believes nor changes what that knows of the server's health.
func Query(ctx context.Context, client redis.UniversalClient, commands map[string][]any) (map[string]*redis.Cmd, error) {
	return Within(ctx, func() (map[string]*redis.Cmd, error) {
		// Under TLS, go-redis finds out that the server has closed an idle connection only by
		// using it, so each may cost one try. And workers may have all that the server allows.
		for tries := idleConnections(client) + maxBreaks; ; tries-- {
			replies, err := query(ctx, client, commands)
			if err == nil || !connectionFailed(err) || tries == 0 || ctx.Err() != nil {
				return replies, err
			}
			time.Sleep(connectionPause)
		}
	})
}

// QueryTimeout is the time to allow for a Query that may have to connect, which takes several round trips.
func QueryTimeout(nodeTimeout time.Duration) time.Duration {
	return max(time.Second, nodeTimeout, 4*nodeTimeout) // the product can overflow
}

func query(ctx context.Context, client redis.UniversalClient, commands map[string][]any) (map[string]*redis.Cmd, error) {
	pipe, replies := client.Pipeline(), map[string]*redis.Cmd{}
	for name, args := range commands {
		// go-redis's retries on a closed port would outlast ctx, and hide the cause.
		cmd := &once{*redis.NewCmd(ctx, args...)}
		replies[name] = &cmd.Cmd
		_ = pipe.Process(ctx, cmd) // only queues it
	}
	_, err := pipe.Exec(ctx)
	for _, reply := range replies {
		if reply.Err() == nil && reply.Val() == nil { // a hook refused the pipeline
			reply.SetErr(err)
		}
		if err := reply.Err(); nodeFailed(err) || err != nil && (BadCredentials(err) || Permanent(err) && !Denied(err)) {
			return nil, Redact(err)
		}
	}
	return replies, nil
}

// Within waits for a call of go-redis until ctx ends, and then returns its cause. It needs
// a goroutine because go-redis ignores the context while it reads.
func Within[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		done <- recovering(func() (err error) {
			value, err = call()
			return err
		})
	}()
	select {
	case err := <-done:
		if err == nil || ctx.Err() == nil {
			return value, err
		}
	case <-ctx.Done():
	}
	return none, context.Cause(ctx)
}

// Fields parses the reply to CONFIG GET.
func Fields(reply any) map[string]string {
	m := map[string]string{}
	switch reply := reply.(type) {
	case map[any]any: // RESP3
		for name, value := range reply {
			m[fmt.Sprint(name)] = fmt.Sprint(value)
		}
	case []any: // RESP2
		for i := 1; i < len(reply); i += 2 {
			m[fmt.Sprint(reply[i-1])] = fmt.Sprint(reply[i])
		}
	}
	return m
}

var unwantedPassword = regexp.MustCompile(`unknown command .auth\b|without any password configured`)

// BadCredentials reports whether err means that the client's user or password is wrong.
func BadCredentials(err error) bool {
	return redis.IsAuthError(err) || unwantedPassword.MatchString(err.Error())
}
