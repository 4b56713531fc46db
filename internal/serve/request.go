package serve

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// settings is the body of the frame that starts a call.
type settings struct {
	Input   bool    `json:"input"`
	Result  bool    `json:"result"`
	Ordered bool    `json:"ordered"`
	Linger  float64 `json:"linger"`
}

// call is one request of the client's.
type call struct {
	settings
	args, env []string
	dir       string
	// input has room for a piece and for the empty one that ends it, which is all that a client may send unasked.
	// spent hands a piece back once it is written, which saves a third of the processor time of a large input.
	input, spent chan []byte
}

// readCalls goes on reading while a call runs, so that the client's death is noticed at once.
func readCalls(from io.Reader, calls chan<- *call) error {
	latest, next, size := &call{}, &call{}, 0
	for {
		var buffer []byte
		select {
		case buffer = <-latest.spent:
		default:
		}
		k, body, err := readFrame(from, buffer)
		if err != nil {
			return err
		}
		switch k {
		case kindArgument:
			next.args, size = append(next.args, string(body)), size+headerSize+len(body)
		case kindVariable:
			next.env, size = append(next.env, string(body)), size+headerSize+len(body)
		case kindDirectory:
			next.dir = string(body)
		case kindCall:
			if err := json.Unmarshal(body, &next.settings); err != nil {
				return fmt.Errorf("a call's settings: %w", err)
			}
			if next.Input {
				next.input, next.spent = make(chan []byte, 2), make(chan []byte, 2)
			}
			if !offer(calls, next) {
				return errors.New("a call came before the last one had ended")
			}
			latest, next, size = next, &call{}, 0
		case kindInput:
			if !offer(latest.input, body) {
				return errors.New("input came that was not asked for")
			}
		default:
			return fmt.Errorf("protocol %d has no frame of kind %q", Version, k)
		}
		if size > maxRequest {
			return fmt.Errorf("a call's arguments and variables have more than %d bytes", maxRequest)
		}
	}
}

// offer sends a value unless that would wait.
func offer[T any](to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	default:
		return false
	}
}

// check refuses what no command line could hold.
func (c *call) check() error {
	hasNull := func(text string) bool { return strings.Contains(text, "\x00") }
	if slices.ContainsFunc(c.args, hasNull) || slices.ContainsFunc(c.env, hasNull) {
		return errors.New("an argument or a variable contains a null byte")
	}
	return nil
}

// argsWithResult returns the command line, with --result for a descriptor if the call wants one.
func (c *call) argsWithResult(fd int) []string {
	if !c.Result {
		return c.args
	}
	verbWords := 0
	if len(c.args) > 1 && c.args[0] == "box" {
		verbWords = 2
	}
	return slices.Insert(slices.Clone(c.args), verbWords, fmt.Sprint("--result=/dev/fd/", fd))
}
