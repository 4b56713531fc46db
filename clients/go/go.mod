module github.com/lockrun/lockrun/clients/go

go 1.24
