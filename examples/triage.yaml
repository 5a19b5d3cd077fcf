# A graph with a branch and a loop: answer a question, or refine a plan for a change until a critic approves it.
#
# segue run example:triage --input "Add a --version flag"
# segue show example:triage
description: Answer INPUT if it is a question about this project, and plan it if it is a change. Nothing is edited.
nodes:
  - id: sort
    access: read
    prompt: |
      Sort this request
      Is it a question about this project, or does it ask for a change to it?

      {input}
    schema: {enum: [question, change]}

  - id: survey
    access: read
    prompt: |
      Find the files that matter
      List those that bear on this request, with a line on each. Do not act on it.

      {input}

  - id: handle
    branch: "{sort}"
    cases:
      question:
        - id: answer
          access: read
          prompt: |
            Answer this: {input}
            Cite the file and line for each point. Start from these:

            {survey}
      change:
        - id: refine
          until: "{critique.approved}"
          max_iterations: 3 # With no approval by then, the run fails.
          loop:
            output: {plan: "{draft}", objections: "{critique.objections}"}
            nodes:
              - id: draft
                access: read
                prompt: |
                  Plan this change: {input}
                  Reply with numbered steps alone. Name the files that each touches, and end with how to test it.

                  {survey}

                  The last plan and the objections to it, if there was one:
                  {refine}
              - id: critique
                access: read
                prompt: |
                  Criticise this plan
                  Check it against the code. Approve it only if following it would achieve this: {input}

                  {draft}
                schema:
                  type: object
                  required: [objections, approved]
                  properties:
                    objections: {type: array, items: {type: string}}
                    approved: {type: boolean}
        - id: plan
          value: "{refine.plan}"
