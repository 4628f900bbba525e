site_name: coach_lite
site_dir: build/manual
use_directory_urls: false  # the pages can then be read from a folder, without a server
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host
  navigation_depth: 2
extra_css: [manual.css]
hooks: [tools/manual_pages.py]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            filters: ["!^_"]
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - index.md
  - Start:
      - tutorial.md
      - concepts.md
      - from_stable_baselines3.md
  - Set up a task:
      - presets.md
      - own_environment.md
      - networks.md
      - filters.md
      - tensor_environments.md
      - simulators.md
      - logged_data.md
  - Teams, games and hierarchies:
      - own_game.md
      - several_agents.md
      - hierarchies.md
  - Run and deploy:
      - runs.md
      - callbacks.md
      - trackers.md
      - deployment.md
      - own_code.md
  - Compare methods:
      - experiments.md
      - reports.md
  - Extend:
      - own_agent.md
      - agent_from_scratch.md
      - extending.md
      - own_memory.md
  - Algorithms:
      - agents.md
      - policy_agents.md
      - projections.md
      - bonuses_and_costs.md
      - value_agents.md
      - continuous_agents.md
  - Reference:
      - commands.md
      - environments.md
      - settings.md
      - agent_api.md
      - api.md
      - fast_path.md
      - platforms.md
      - porting.md
  - The project:
      - speed.md
      - results.md
      - architecture.md
      - CHANGELOG.md
