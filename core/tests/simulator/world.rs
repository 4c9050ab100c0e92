//! The nodes of a run, and who gets the next turn.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use spinwire_core::{
    Config, Limits, PrivateData, Worker,
    datagram::{self, Datagrams},
};

use crate::{
    coverage, ending,
    machine::{
        adapter::Adapter,
        carrier::{self, Network, Port, Vectors},
        heap, host,
        links::{self, Kind, Links},
    },
    model::{self, Model, Outcome},
    random::{self, MS, US, below, bits, elapse, log, now_ns, percent, pick, singleton, soon},
    workload::{self, App, Program, survive},
};

singleton!(Rc<World>);

#[derive(Default)]
pub struct World {
    /// A node that is taking its turn is borrowed.
    pub nodes: Vec<RefCell<Node>>,
    has_datagrams: bool,
    has_lanes: bool,
    /// Of every thousand turns, how many bring a crash or a broken link.
    fault_rate: usize,
    action_percent: usize,
    /// The node that is in a call that waits.
    blocked: Cell<Option<usize>>,
}

#[derive(Default)]
pub struct Node {
    pub index: usize,
    pub process: usize,
    pub worker: Option<Worker<Adapter>>,
    may_sleep: bool,
    housekeeps: bool,
    /// It is armed, and gets no pass until something wakes it.
    pub is_asleep: bool,
    paused_until_ns: u64,
}

/// Runs the history that a seed stands for, and panics if a rule is broken.
pub fn run(seed: u64) {
    random::reset(seed);
    let (count, is_calm) = (pick(&[2, 2, 2, 2, 3, 3, 3, 4, 5, 2 + below(15)]), percent(25));
    let kinds = (0..1 + below(2)).map(|_| Kind::random()).collect();
    prepare_machines(count, kinds, pick(&[0, 0, 3, 15]));
    host::with(|hosts| hosts.shortage_percent = pick(&[0, 0, 10]));
    let mix = workload::random_mix(is_calm);
    model::with(|model| *model = Model { nodes: vec![0; count], is_calm, mix, ..Model::default() });
    let world = Rc::new(World {
        nodes: (0..count).map(|index| RefCell::new(Node { index, ..Node::default() })).collect(),
        has_datagrams: percent(20),
        has_lanes: percent(40),
        fault_rate: if is_calm { 0 } else { pick(&[0, 3, 15]) },
        action_percent: pick(&[20, 50, 70]),
        blocked: Cell::new(None),
    });
    log!("datagrams: {}, or else {:#?}", world.has_datagrams, links::with(|it| it.kinds.clone()));
    with(|current| *current = world.clone());
    world.nodes.iter().for_each(|node| world.start(&mut node.borrow_mut()));
    world.nodes.iter().for_each(|node| node.borrow_mut().find_peers());
    for _ in 0..pick(&[40, 200, 400]) {
        // Now and then everyone stands still for long enough that the slower timers fire.
        world.step(if percent(1) { 6 * MS } else { pick(&[1, 1, 1, 2, 2, 3, 5, 20]) * 5 * US });
    }
    ending::finish(&world);
    with(|current| *current = Rc::default());
}

/// Clears the last run's memory and links.
pub fn prepare_machines(count: usize, kinds: Vec<Kind>, refusal_percent: usize) {
    heap::with(heap::Heap::reset);
    host::with(|hosts| hosts.reset(count));
    let nodes = (0..count).map(|_| links::Node::default()).collect();
    links::with(|links| *links = Links { nodes, kinds, refusal_percent, ..Links::default() });
    carrier::with(|network| *network = Network::random(count));
}

pub fn new_worker(
    node: usize,
    config: Config,
    datagrams: Option<datagram::Config>,
) -> Worker<Adapter> {
    let datagrams = datagrams.map(|it| Datagrams::new(Port::new(node), it, Vectors).unwrap());
    let bytes = config.limits.bytes::<Adapter>();
    let (memory, host) = host::with(|hosts| (hosts.memory(bytes), hosts.host(node)));
    Worker::new(config, memory, host, Adapter::new(node, config.limits.links(), datagrams)).unwrap()
}

/// Gives up a run that has failed, without running any more of its workers' code.
pub fn abandon() {
    with(|current| std::mem::forget(std::mem::take(current)));
}

/// Lets time pass and another node take a turn, if `node` is in a call that waits.
pub fn meanwhile(node: usize) {
    let world = with(|world| world.clone());
    if world.blocked.get() == Some(node) {
        world.step(20 * US);
    }
}

/// Whether the descriptor of an armed node would be readable.
pub fn is_woken(node: usize) -> bool {
    let switches = host::with(|hosts| hosts.nodes[node]);
    switches.signalled
        || switches.alarm_ns.is_some_and(|alarm_ns| alarm_ns <= now_ns())
        || links::with(|links| links.has_news(node))
        || carrier::with(|network| network.has_news(node))
}

fn random_config(nodes: usize, is_calm: bool) -> Config {
    let mut limits = Limits::TINY;
    limits.peers = pick(&[1, 3, nodes + 1, nodes + 3]).min(8);
    limits.ready_peers = below(limits.peers + 1);
    limits.requests = pick(&[2, 6, 16, 40]);
    limits.regions = pick(&[1, 3, 20]);
    limits.credit_messages = pick(&[1, 2, 4, 4, 12]);
    limits.credit_bytes = pick(&[512, 700, 1024, 4096]);
    limits.reply_slots = pick(&[1, 2, 4]);
    limits.lent_bytes = pick(&[32, 100, 256, limits.credit_bytes / 2]);
    let mut config = Config::new(limits, [bits(), bits(), bits()]);
    (config.grows, config.may_sleep) = (percent(25), percent(60));
    config.housekeeping = config.housekeeping.filter(|_| percent(80));
    config.private_data = PrivateData::new(&[7; PrivateData::MAX_BYTES]).unwrap();
    if !is_calm && percent(30) {
        config.greeting_timeout = Duration::from_micros(300);
    }
    config
}

impl World {
    /// Starts a new process on a node.
    pub fn start(&self, node: &mut Node) {
        let is_calm = model::with(|model| model.is_calm);
        let mut config = random_config(self.nodes.len(), is_calm);
        if self.has_lanes {
            config.limits.lanes = pick(&[1, 2, 2, 3, 3, 3, 8]);
        }
        let (index, links) = (node.index, config.limits.links());
        let datagrams = self.has_datagrams.then(|| {
            let mut config = datagram::Config::new("datagrams", links, 1472, bits());
            config.shared_packets = pick(&[4, 16]);
            if !is_calm && percent(15) {
                config.silence_timeout_ns = pick(&[None, Some(10 * MS)]);
            }
            config
        });
        let worker = new_worker(index, config, datagrams);
        let process = model::with(|model| model.add_process(index, worker.address()));
        log!("node {index} starts process {process}: grows {}, {:?}", config.grows, config.limits);
        let (may_sleep, housekeeps) = (config.may_sleep, config.housekeeping.is_none());
        *node = Node { index, process, worker: Some(worker), may_sleep, housekeeps, ..*node };
        node.act(|program| {
            program.register();
            if percent(60) {
                program.toggle_listener();
            }
        });
    }

    fn step(&self, duration_ns: u64) {
        elapse(duration_ns);
        let victim = links::with(|links| links.victim.take()).filter(|_| percent(self.fault_rate));
        let index = victim.unwrap_or_else(|| below(self.nodes.len()));
        let Ok(mut node) = self.nodes[index].try_borrow_mut() else { return };
        if node.paused_until_ns > now_ns() {
            return;
        }
        if node.worker.is_none() {
            self.start(&mut node);
            node.find_peers();
        } else if victim.is_some() || below(1000) < self.fault_rate {
            node.inject_fault();
        } else if percent(1) {
            node.paused_until_ns = soon(pick(&[200 * US, 2 * MS]));
        } else if percent(3) && self.blocked.get().is_none() {
            self.blocked.set(Some(node.index));
            node.is_asleep = false;
            let app = App { process: node.process, holds: percent(15) };
            workload::block(node.worker.as_mut().unwrap(), app);
            self.blocked.set(None);
        } else {
            while percent(self.action_percent) {
                node.act(|program| pick(&program.model.mix)(program));
            }
            // Even in a calm run, since no endpoint may fail for that.
            if self.has_lanes && percent(4) {
                links::with(|links| links.harm_lane(node.index));
            }
            if !self.has_datagrams && below(300) == 0 {
                node.be_crowded();
            }
            if percent(2) {
                host::with(|hosts| hosts.nodes[node.index].signalled = true);
            }
            if percent(85) && node.pass(percent(8)).is_some() {
                node.try_to_sleep();
            }
        }
        model::with(Model::check_fenced_writes);
    }
}

impl Node {
    /// Lets the program call its worker, which ends any sleep.
    pub fn act<R>(&mut self, action: impl FnOnce(&mut Program) -> R) -> R {
        self.is_asleep = false;
        self.inspect(action)
    }

    /// Like `act`, for calls that change nothing.
    pub fn inspect<R>(&mut self, look: impl FnOnce(&mut Program) -> R) -> R {
        let (cx, process) = (self.worker.as_mut().unwrap(), self.process);
        model::with(|model| look(&mut Program { cx, model, process }))
    }

    fn find_peers(&mut self) {
        let index = self.index;
        self.act(|program| {
            let count = program.model.nodes.len();
            program.connect_to(program.model.nodes[(index + 1 + below(count - 1)) % count]);
        });
    }

    /// Makes one pass and returns its work, unless the node sleeps on.
    pub fn pass(&mut self, holds: bool) -> Option<usize> {
        if self.is_asleep && !is_woken(self.index) {
            return None;
        }
        self.is_asleep = false;
        let worker = self.worker.as_mut().unwrap();
        if self.housekeeps {
            worker.housekeep();
        }
        Some(survive(|| worker.progress(&mut App { process: self.process, holds })).unwrap_or(1))
    }

    pub fn try_to_sleep(&mut self) {
        let worker = self.worker.as_mut().unwrap();
        let was_signalled = host::with(|hosts| hosts.nodes[self.index].signalled);
        if !self.may_sleep || !worker.arm().unwrap() {
            return;
        }
        assert!(!was_signalled, "a signal is lost");
        coverage::count("host", "asleep");
        if percent(20) && !is_woken(self.index) {
            let work = self.pass(false);
            assert_eq!(work, Some(0), "node {} was armed with work to do", self.index);
        } else {
            self.is_asleep = true;
        }
    }

    /// Clients connect, send no hello, and hang up a little later.
    fn be_crowded(&self) {
        if !model::with(|model| model.is_calm) {
            links::with(|links| (0..below(20)).for_each(|_| links.add_stranger(self.index)));
        }
    }

    /// Breaks a link, kills the process, or lets it drop its worker in the middle of everything.
    fn inject_fault(&mut self) {
        if percent(40) {
            log!("node {} loses a link", self.index);
            return links::with(|links| links.cut(self.index));
        }
        let is_killed = percent(60);
        log!("process {} ends, killed: {is_killed}", self.process);
        host::with(|hosts| hosts.nodes[self.index].killed = is_killed);
        self.worker = None;
        links::with(|links| links.stop(self.index));
        self.paused_until_ns = soon(300 * US);
        model::with(|model| {
            let process = &mut model.processes[self.process];
            process.is_alive = false;
            process.areas.iter().for_each(|&area| model.areas[area].is_stale = true);
            for (_, number) in process.pending.drain(..) {
                let operation = &mut model.operations[number];
                operation.outcome = Outcome::Unknown;
                let is_freed =
                    operation.block.is_none_or(|it| heap::with(|heap| heap.is_dropped(it)));
                let is_source = operation.channel.is_some();
                assert!(is_killed || is_freed || !is_source, "a dropped worker leaks #{number}");
            }
        });
    }
}
