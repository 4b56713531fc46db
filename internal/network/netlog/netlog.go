// Package netlog writes the file of --net-log.
package netlog

import (
	"encoding/json"
	"os"
	"sync"
	"time"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// The values of [Entry.Type].
const (
	Connection = "connection"
	Request    = "request"
	// Incoming is a connection to a published port.
	Incoming = "incoming"
	// Lookup is a name that was refused, so that no connection followed.
	Lookup = "lookup"
)

// Entry is one line. It never has a header, a query or a body, since those can hold credentials.
type Entry struct {
	Time        time.Time `json:"time"`
	Type        string    `json:"type"`
	Destination string    `json:"destination"`
	Host        string    `json:"host"`
	Port        uint16    `json:"port,omitempty"`
	// Address is the one that the gate connected to, unless a proxy chose it, or an incoming connection's client.
	Address string `json:"address,omitempty"`
	Method  string `json:"method,omitempty"`
	Path    string `json:"path,omitempty"`
	Status  int    `json:"status,omitempty"`
	// Secrets names those whose values were put in the request.
	Secrets []string `json:"secrets,omitempty"`
	Allowed bool     `json:"allowed"`
	// Reason says why it was refused, and Error why it failed although it was allowed.
	Reason string `json:"reason,omitempty"`
	Error  string `json:"error,omitempty"`
}

// Log is safe for any goroutine. It discards entries until it has a file.
type Log struct {
	// Failed is told if a line cannot be written.
	Failed event.Sink

	mutex sync.Mutex
	file  *os.File
	last  Entry
}

// SetFile closes the log's file, and gives it another, or nil.
func (l *Log) SetFile(file *os.File) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.file.Close()
	l.file = file
}

// Add writes an entry about a destination with a single write, so that sandboxes can share a file.
func (l *Log) Add(to rule.Destination, entry Entry) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.file == nil {
		return
	}
	entry.Time, entry.Destination, entry.Host, entry.Port = time.Now().UTC(), to.String(), to.Host(), to.Port
	// A client asks for a name's IPv4 and IPv6 addresses separately.
	if entry.Type == Lookup && l.last.Type == Lookup && entry.Host == l.last.Host && entry.Time.Sub(l.last.Time) < time.Second {
		return
	}
	l.last = entry
	line, err := json.Marshal(entry)
	if err == nil {
		_, err = l.file.Write(append(display.PrintableJSON(line), '\n'))
	}
	if err != nil {
		l.Failed.Emit(event.NetLogFailed{Err: textfile.Plain(err)})
	}
}
