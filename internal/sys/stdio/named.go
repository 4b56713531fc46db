package stdio

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
)

// MaxNamed is how many descriptors one command line can name.
const MaxNamed = 200

// Named is the caller's descriptors that a command line names, as the shell's <(...) names /dev/fd/63.
// The command gets only pipes: a file is relayed through one, so that it cannot be reopened with more rights.
type Named struct {
	// Pipes maps each one's number to the descriptor that the command is given in its place.
	Pipes map[int]int

	// childEnds are the command's ends of the relays' pipes.
	childEnds []int
	// finishers each wait for one output.
	finishers []func()
	mutex     sync.Mutex
	err       error
}

// OpenNamed prepares the descriptors that these arguments name. say is told of each that cannot be passed.
// The caller must call [Named.Close] once the command is gone.
func OpenNamed(args []string, say event.Sink) (*Named, error) {
	n := &Named{}
	numbers := slices.DeleteFunc(namedDescriptors(args), func(fd int) bool { return !isInherited(fd) })
	if len(numbers) > MaxNamed {
		return nil, fmt.Errorf("the command line names %d descriptors; the limit is %d", len(numbers), MaxNamed)
	}
	for _, fd := range numbers {
		if err := n.open(fd, say); err != nil {
			_ = n.Close() // no command has used it
			return nil, fmt.Errorf("/dev/fd/%d: %w", fd, err)
		}
	}
	return n, nil
}

// namedDescriptors finds those above 2 whose path is an argument, or an option's value in one. A path
// in the text of a script does not count, since whoever wrote that may not be the caller.
func namedDescriptors(args []string) (numbers []int) {
	for _, arg := range args {
		if !strings.Contains(arg, "/fd/") || strings.ContainsAny(arg, " \t\n\"'`$;&|<>()") {
			continue
		}
		for value := range strings.FieldsFuncSeq(arg, func(r rune) bool { return strings.ContainsRune("=@:,", r) }) {
			if slash := strings.IndexByte(value, '/'); value[0] == '-' && slash > 0 { // as in -f/dev/fd/63
				value = value[slash:]
			}
			for _, dir := range []string{"/dev/fd/", "///dev/fd/", "/proc/self/fd/", "///proc/self/fd/"} { // three slashes follow file:
				if digits, found := strings.CutPrefix(value, dir); found {
					if number, err := strconv.ParseUint(digits, 10, 31); err == nil && number > 2 {
						numbers = append(numbers, int(number))
					}
				}
			}
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// isInherited tells the caller's descriptors from lockrun's own, which are all close-on-exec.
func isInherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

func (n *Named) open(fd int, say event.Sink) error {
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err := cmp.Or(err, unix.Fstat(fd, &stat), unix.Fstatfs(fd, &filesystem)); err != nil {
		return err
	}
	kind, given := stat.Mode&unix.S_IFMT, fd
	switch {
	case kind != unix.S_IFIFO && kind != unix.S_IFREG && stat.Rdev != unix.Mkdev(1, 3), flags&unix.O_PATH != 0:
		say.Emit(event.Line(fmt.Sprintf("/dev/fd/%d is not passed to the command, since it is not an open pipe or file; share a path with -r (--read) or -w (--write)", fd)))
		return nil
	case filesystem.Type == unix.PIPEFS_MAGIC:
	case flags&unix.O_ACCMODE == unix.O_WRONLY:
		given, err = n.relayOutput(fd)
	default:
		given, err = n.relayInput(fd, kind == unix.S_IFREG)
	}
	if n.Pipes == nil {
		n.Pipes = map[int]int{}
	}
	n.Pipes[fd] = given
	return err
}

func (n *Named) relayInput(fd int, isRegular bool) (int, error) {
	read, write, err := pipe()
	if err != nil {
		return -1, err
	}
	n.childEnds = append(n.childEnds, read)
	var source io.Reader = File(fd)
	if isRegular { // opening its path would start at the beginning too
		source = io.NewSectionReader(File(fd), 0, math.MaxInt64)
	}
	go func() {
		defer unix.Close(write)
		_, err := io.Copy(File(write), source)
		n.fail("read", fd, err)
	}()
	return read, nil
}

func (n *Named) relayOutput(fd int) (int, error) {
	read, write, err := pipe()
	if err != nil {
		return -1, err
	}
	n.childEnds = append(n.childEnds, write)
	_ = unix.SetNonblock(read, true)
	stream := &Stream{FD: read, Out: File(fd)}
	stop, err := pumpInBackground([]*Stream{stream}, nil)
	if err == nil {
		n.finishers = append(n.finishers, func() {
			stop()
			n.fail("write", fd, stream.Err)
		})
	}
	return write, err
}

func (n *Named) fail(doing string, fd int, err error) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if err != nil && !errors.Is(err, unix.EPIPE) {
		n.err = fmt.Errorf("%s /dev/fd/%d for the command: %w", doing, fd, err)
	}
}

// Relays reports whether any of them needs lockrun to stay.
func (n *Named) Relays() bool { return len(n.childEnds) > 0 }

// Close waits until the command's output is written, and returns a failure of a relay, which the command could not see.
func (n *Named) Close() error {
	for _, fd := range n.childEnds {
		unix.Close(fd)
	}
	for _, finish := range n.finishers {
		finish()
	}
	n.childEnds, n.finishers = nil, nil
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return n.err
}
