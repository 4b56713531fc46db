package integration

import (
	_ "embed"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

//go:embed testdata/internet.py
var internetProgram string

const buildInternet = `
ip link set lo up
echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start || true # of this namespace, for further mocks
for address in 10.0.0.1/32 203.0.113.10/32 203.0.113.11/32 "2001:db8::10/128 nodad"; do ip address add $address dev lo; done
for file in resolv.conf hosts; do [ ! -e /etc/$file ] || mount -n --bind $file /etc/$file; done
exec python3 -c "$0"`

// online is a caller in a network namespace that contains only the servers of testdata/internet.py.
type online struct {
	*caller
	// served is the servers' directory.
	served string
}

func newOnline(t *testing.T) *online {
	t.Helper()
	return goOnline(newCaller(t))
}

func goOnline(c *caller) *online {
	c.t.Helper()
	n := &online{c, c.mkdir(c.top + "/served")}
	c.write(n.served+"/resolv.conf", "nameserver 127.0.0.1\nsearch corp.test\n")
	c.write(n.served+"/hosts", "127.0.0.1 localhost\n")
	var create, enter []string
	if !isRoot() {
		create, enter = []string{"--map-current-user", "--keep-caps"}, []string{"--user", "--preserve-credentials"}
	}
	cmd := c.program(slices.Concat([]string{"unshare", "--net", "--mount"}, create, []string{"sh", "-ec", buildInternet, internetProgram})...)
	cmd.Dir = n.served
	testbed.Start(c.t, cmd).Await("ready")
	c.wrapper = slices.Concat([]string{"nsenter", "--target", strconv.Itoa(cmd.Process.Pid), "--net", "--mount"}, enter, []string{"env", "-C", c.dir})
	return n
}

// unconfined runs a script in that namespace, without a sandbox. $LOCKRUN is the path of lockrun.
func (n *online) unconfined(script string) outcome {
	n.t.Helper()
	return n.finish(n.program(append(slices.Clone(n.wrapper), "bash", "-c", script)...))
}

// events returns the details of each event of one kind that the servers logged, sorted and without repeats.
func (n *online) events(kind string) (found []string) {
	n.t.Helper()
	for line := range strings.Lines(testbed.ReadFile(n.t, n.served+"/events")) {
		if rest, ok := strings.CutPrefix(line, kind+" "); ok {
			found = append(found, strings.TrimSpace(rest))
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func (n *online) wantEvents(kind string, want ...string) {
	n.t.Helper()
	if got := n.events(kind); !slices.Equal(got, want) {
		n.t.Errorf("the servers saw each %s of %q, want %q", kind, got, want)
	}
}

func (n *online) awaitEvent(kind, want string) {
	n.t.Helper()
	testbed.WaitFor(n.t, kind+" "+want, func() bool { return slices.Contains(n.events(kind), want) })
}

func allowing(hosts ...string) (options []string) {
	for _, host := range hosts {
		options = append(options, "--allow-host", host)
	}
	return options
}

// visit prints, for each HOST:PORT, the address at which the web server was reached, or the error.
const visit = `
import errno, socket, sys
def visit(target):
    host, port = target.rsplit(":", 1)
    try:
        connection = socket.create_connection((host.strip("[]"), port))
    except socket.gaierror as error:
        return "unknown" if error.errno == socket.EAI_NONAME else error
    except OSError as error:
        return errno.errorcode[error.errno]
    connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
    return connection.makefile().read().split()[-1]
for target in sys.argv[1:]:
    print(visit(target))
`

func visiting(options []string, targets ...string) []string {
	return append(python(visit, options...), targets...)
}

func lines(each ...string) string { return strings.Join(each, "\n") + "\n" }

type refused struct{ Destination, Option string }

// runForRefusals runs lockrun, and checks that stderr and the result list exactly these refusals, in this order.
func (c *caller) runForRefusals(args []string, want ...refused) outcome {
	c.t.Helper()
	o, _ := c.runForResult("exit", args...)
	var r struct{ Refused []refused }
	testbed.Must(c.t, json.Unmarshal([]byte(testbed.ReadFile(c.t, c.top+"/result.json")), &r))
	return o.check(slices.Equal(r.Refused, want), "%q refused in the result, not %q", want, r.Refused).
		check(slices.EqualFunc(o.messages(), want, func(line string, r refused) bool {
			return strings.Contains(line, r.Destination) && strings.Contains(line, r.Option)
		}), "a line each for %q", want)
}

func unlisted(destination string) refused { return refused{destination, "--allow-host " + destination} }
